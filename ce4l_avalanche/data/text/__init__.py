"""Tables, lists and words, as people write them."""
