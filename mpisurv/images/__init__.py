"""The way in for images: finding them by identifier, and preparing them."""
