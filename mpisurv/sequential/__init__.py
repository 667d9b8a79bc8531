"""Cox regression that stops once the coefficients that matter are precise."""
