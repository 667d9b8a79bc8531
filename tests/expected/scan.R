# Writes scan.json: a loop over coxph and survreg, for some terms of pbc, each on the rows that have it.
library(survival)

pbc <- read.csv("data/pbc.csv")
pbc$dead <- pbc$status == 2
pbc$years <- pbc$time %/% 365 + 1
pbc$start <- (pbc$id %% 3) * pbc$years / 4
pbc$shift <- (pbc$id %% 5) / 10
pbc$stage <- factor(pbc$stage)
pbc$of_women <- ifelse(pbc$sex == "f", pbc$albumin, NA)  # in whose rows an adjuster is constant
repeated <- pbc[rep(seq_len(nrow(pbc)), 1 + pbc$id %% 4), ]

one <- function(term, outcome, others, data, fitter, ...) {
  rows <- data[!is.na(data[[term]]), ]
  if (term == "of_women") others <- sub("+ sex", "", others, fixed = TRUE)
  null <- fitter(as.formula(paste(outcome, "~", others)), rows, ...)
  formula <- as.formula(paste(outcome, "~", others, "+", term))
  full <- fitter(formula, rows, ...)
  own <- names(coef(full))[startsWith(names(coef(full)), term)]
  slopes <- coef(full)[own]
  covariance <- vcov(full)[own, own, drop = FALSE]
  found <- list(
    coefficient = unname(slopes),
    standard_error = unname(sqrt(diag(covariance))),
    chi_square = 2 * (tail(full$loglik, 1) - tail(null$loglik, 1)),
    wald_p = pchisq(sum(slopes * solve(covariance, slopes)), length(own), lower.tail = FALSE)
  )
  if (inherits(full, "coxph")) {
    at_null <- fitter(formula, rows, init = c(coef(null), 0 * slopes), ...)
    found$score_p <- pchisq(at_null$score, length(own), lower.tail = FALSE)
  }
  found
}
cox <- function(formula, rows, ...) coxph(formula, rows, eps = 1e-11, iter.max = 100, ...)
aft <- function(formula, rows, ...) survreg(formula, rows, rel.tolerance = 1e-13, maxiter = 100, ...)
scan <- function(...) sapply(c("bili", "chol", "stage", "of_women"), one, ..., simplify = FALSE)

tied <- "Surv(years, dead)"
scans <- list(
  "--time time" = scan("Surv(time, dead)", "1", pbc, cox),
  "--time years --adjust age,sex" = scan(tied, "age + sex", pbc, cox),
  "--time years --adjust age,sex --ties breslow --offset shift" =
    scan(tied, "age + sex + offset(shift)", pbc, cox, ties = "breslow"),
  "--time years --adjust age --entry start --strata edema --counts n" =
    scan("Surv(start, years, dead)", "age + strata(edema)", repeated, cox),
  "--time time --adjust age,sex --distribution weibull" = scan("Surv(time, dead)", "age + sex", pbc, aft),
  "--time time --distribution lognormal --offset shift" =
    scan("Surv(time, dead)", "offset(shift)", pbc, aft, dist = "lognormal"),
  "--time years --adjust age --distribution loglogistic --counts n" =
    scan(tied, "age", repeated, aft, dist = "loglogistic")
)
jsonlite::write_json(scans, "tests/expected/scan.json", auto_unbox = TRUE, digits = I(12))
