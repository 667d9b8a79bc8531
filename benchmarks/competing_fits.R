# One R fit with competing events, run by competing.py: Rscript competing_fits.R NAME FOLDER TIME...
# The data are in memory before the clock starts. Status 1 is the event, and 2 competes. The last column is the group.
options(error = function() { # so that the reason is the last line
  message(gsub("\\s+", " ", geterrmessage()))
  quit(status = 1)
})
arguments <- commandArgs(trailingOnly = TRUE)
name <- arguments[1]
at <- as.numeric(arguments[-(1:2)])
package <- if (name %in% c("crr", "cuminc")) "cmprsk" else "survival"
if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
  stop("R has no package ", package, ". Debian's is r-cran-", package, ".")
}

numbers <- function(file) {
  path <- file.path(arguments[2], file)
  readBin(path, "double", file.size(path) / 8)
}
time <- numbers("time")
status <- numbers("cause")
x <- matrix(numbers("x"), nrow = length(time), byrow = TRUE)
group <- x[, ncol(x)]
rows <- data.frame(x, time, state = factor(status), row = seq_along(time))
invisible(gc())

# timefix would merge times that are nearly equal, which mpisurv does not do.
fit <- switch(name,
  crr = function() crr(time, status, x),
  finegray = function() {
    long <- finegray(Surv(time, state) ~ ., rows, etype = "1", timefix = FALSE)
    formula <- reformulate(names(rows)[seq_len(ncol(x))], quote(Surv(fgstart, fgstop, fgstatus)))
    coxph(formula, long, weights = fgwt, cluster = row, timefix = FALSE)
  },
  survfit = function() survfit(Surv(time, state) ~ group, rows, timefix = FALSE),
  cuminc = function() cuminc(time, status, group)
)
seconds <- system.time(model <- fit())[["elapsed"]]

# Only what is meant to agree: the errors of finegray take the censoring curve as known, and cuminc's are Aalen's.
answers <- switch(name,
  crr = list(slopes = model$coef, errors = sqrt(diag(model$var))),
  finegray = list(slopes = coef(model)),
  survfit = with(summary(model, times = at), list(risks = pstate[, -1], risk_errors = std.err[, -1])),
  cuminc = list(risks = t(timepoints(model, at)$est), gray = model$Tests[, "stat"])
)
listed <- sapply(answers, function(values) paste(sprintf("%.17g", values), collapse = ", "))
cat(sprintf(
  '{"seconds": {"total": %f}, "answers": {%s}, "version": "%s"}\n',
  seconds, paste(sprintf('"%s": [%s]', names(answers), listed), collapse = ", "), packageVersion(package)
))
