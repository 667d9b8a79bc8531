# Writes penalised.json: glmnet's Cox fits to pbc at fixed penalties, run to a tight tolerance. It needs glmnet 5.
library(glmnet)
library(survival)

pbc <- read.csv("data/pbc.csv")
pbc$row <- seq_len(nrow(pbc))
columns <- c("age", "bili", "chol", "albumin", "copper", "alk.phos", "ast", "trig", "platelet", "protime")
pbc <- pbc[complete.cases(pbc[columns]), ]
x <- as.matrix(pbc[columns])
years <- pbc$time %/% 365 + 1
tied <- Surv(years, pbc$status == 2)
late <- stratifySurv(Surv((pbc$row %% 3) * years / 4, years, pbc$status == 2), pbc$sex)

# glmnet rescales the penalty factors to a mean of one.
fit <- function(y, lambda, free = NULL, ties = "efron", ...) {
  factors <- 1 * !columns %in% free
  path <- lambda * mean(factors) * c(4, 2, 1)
  control <- list(thresh = 1e-20, maxit = 1e7)
  found <- glmnet(x, y, "cox", lambda = path, penalty.factor = factors, cox.ties = ties, control = control, ...)
  as.list(found$beta[, 3])
}
fits <- list(
  "lasso --lambda 0.05" = fit(tied, 0.05),
  "ridge --lambda 0.3 --adjust age" = fit(tied, 0.3, "age", alpha = 0),
  "lasso --lambda 0.08 --alpha 0.5 --adjust age,chol --ties breslow" = fit(tied, 0.08, c("age", "chol"), "breslow", alpha = 0.5),
  "lasso --lambda 0.03 --entry entry --strata sex --weights w" = fit(late, 0.03, weights = 0.5 + pbc$row %% 7 / 4)
)
jsonlite::write_json(fits, "tests/expected/penalised.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
