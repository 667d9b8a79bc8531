"""Model averaging: a censoring treatment, candidates, their fits, and a criterion that weighs them."""
