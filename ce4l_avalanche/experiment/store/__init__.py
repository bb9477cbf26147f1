"""What a run keeps in its folder, and how that is read back."""
