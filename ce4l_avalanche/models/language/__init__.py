"""The model for video and language: a frozen language model, steered by AFD's two trained parts."""
