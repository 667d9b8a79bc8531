# A loop over coxph or survreg, for benchmarks/scan.py. Its arguments: the folder, the rows, the adjusters, the model.
library(survival)

given <- commandArgs(trailingOnly = TRUE)
path <- file.path(given[1], "table")
table <- matrix(readBin(path, "double", file.size(path) / 8), nrow = as.integer(given[2]))
outcome <- Surv(table[, 1], table[, 2])
own <- seq_len(2 + as.integer(given[3]))
z <- table[, own[-(1:2)]]

loop <- function(fitter, ...) apply(table[, -own], 2, function(x) {
  fit <- fitter(outcome ~ z + x, ...)
  c(coef(fit)[["x"]], sqrt(vcov(fit)["x", "x"]))
})
# Timed with R's defaults, and compared at a tight tolerance, with no merging of times that are nearly tied.
is_cox <- given[4] == "cox"
seconds <- system.time(loop(if (is_cox) coxph else survreg))[["elapsed"]]
table <- table[, seq_len(min(ncol(table), length(own) + 3))]
exact <- if (is_cox) loop(coxph, eps = 1e-11, timefix = FALSE) else loop(survreg, rel.tolerance = 1e-12)
cat(jsonlite::toJSON(list(seconds = list(total = seconds), fits = t(exact)), auto_unbox = TRUE, digits = NA))
