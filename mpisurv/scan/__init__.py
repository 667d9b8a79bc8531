"""One fit for each term, with the same adjusters."""
