# glmnet's lasso path for Cox's model, run by wide.py: Rscript wide_fits.R glmnet FOLDER FOLDS
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- function(file) {
  path <- file.path(arguments[2], file)
  readBin(path, "double", file.size(path) / 8)
}
y <- survival::Surv(numbers("time"), numbers("event"))
x <- matrix(numbers("x"), nrow = nrow(y), byrow = TRUE)
lambda <- numbers("penalties")
folds <- as.integer(arguments[3])
invisible(gc())

seconds <- system.time(
  fit <- if (folds) cv.glmnet(x, y, family = "cox", lambda = lambda, nfolds = folds)$glmnet.fit else glmnet(x, y, "cox", lambda = lambda)
)[["elapsed"]]
writeBin(as.vector(fit$beta), file.path(arguments[2], "slopes"))
cat(sprintf('{"seconds": {"total": %g}, "version": "%s"}', seconds, packageVersion("glmnet")))
