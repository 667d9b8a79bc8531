# One R peer's fit, run by peers.py: Rscript peer_fits.R NAME FOLDER. The data are in memory before the clock starts.
options(error = function() { # so that the reason is the last line
  message(gsub("\\s+", " ", geterrmessage()))
  quit(status = 1)
})
arguments <- commandArgs(trailingOnly = TRUE)
name <- arguments[1]
package <- if (name == "bj") "rms" else "survival"
if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
  stop("R has no package ", package, ". Debian's is r-cran-", package, ".")
}

numbers <- function(file) {
  path <- file.path(arguments[2], file)
  if (file.exists(path)) readBin(path, "double", file.size(path) / 8)
}
time <- numbers("time")
entry <- numbers("entry")
event <- numbers("event")
rows <- as.data.frame(matrix(numbers("x"), nrow = length(time), byrow = TRUE))
formula <- reformulate(names(rows), "y")
slopes <- seq_along(rows) + (name != "coxph") # the others have an intercept
rows$y <- if (is.null(entry)) survival::Surv(time, event) else survival::Surv(entry, time, event)
invisible(gc())

fit <- switch(name,
  # timefix would merge times that are nearly equal, which mpisurv does not do.
  coxph = function() survival::coxph(formula, rows, timefix = FALSE),
  survreg = function() survival::survreg(formula, rows, dist = "lognormal"),
  # Its default of 20 steps is too few under heavy censoring.
  bj = function() rms::bj(formula, rows, control = list(iter.max = 500))
)
invisible(capture.output(seconds <- system.time(model <- fit())[["elapsed"]]))
if (isTRUE(model$fail)) stop("it did not converge")

listed <- function(values) paste(sprintf("%.17g", values[slopes]), collapse = ", ")
cat(sprintf(
  '{"seconds": {"total": %f}, "slopes": [%s], "errors": [%s], "version": "%s", "blas": "%s"}\n',
  seconds, listed(coef(model)), listed(sqrt(diag(model$var))), packageVersion(package), extSoftVersion()[["BLAS"]]
))
