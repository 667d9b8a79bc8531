"""What a model is about: its terms and their levels, the outcome, and the options that name them."""
