# Writes regressions.json. Given the French disability claims (freptftempdis, from the R package
# CASdatasets) as a CSV file, it also writes french.json.
library(survival)

pbc <- transform(read.csv("data/pbc.csv"), dead = status == 2, stage = factor(stage))
pbc <- subset(pbc, !is.na(stage))
flchain <- subset(read.csv("data/flchain.csv"), futime > 0 & !is.na(creatinine))
flchain <- transform(flchain, years = ceiling(futime / 365), exit = age + ceiling(futime / 365))

cox <- function(formula, data, ties = "efron", at = NULL) {
  fit <- coxph(formula, data, ties = ties, model = TRUE, control = coxph.control(eps = 1e-13, toler.chol = 1e-14, timefix = FALSE))
  tests <- cox.zph(fit)$table
  found <- list(
    coefficients = unname(coef(fit)), standard_errors = unname(sqrt(diag(vcov(fit)))), log_likelihoods = fit$loglik,
    proportional_hazards = unname(tests[, "chisq"]), df = unname(tests[, "df"]), concordance = unname(fit$concordance["concordance"])
  )
  if (!is.null(at)) found$survival <- sapply(1:4, function(row) summary(survfit(fit, data[row, ]), times = at)$surv)
  found
}

aft <- function(formula, data, distribution) {
  fit <- survreg(formula, data, dist = distribution, control = survreg.control(rel.tolerance = 1e-13))
  list(
    coefficients = c(unname(coef(fit)), log(fit$scale)), standard_errors = unname(sqrt(diag(vcov(fit)))),
    log_likelihoods = fit$loglik, median = unname(predict(fit, data[1:4, ], type = "quantile", p = 0.5)),
    survival = unname(1 - psurvreg(1000, predict(fit, data[1:4, ], type = "lp"), fit$scale, distribution))
  )
}

log_rank <- function(formula, data) {
  test <- survdiff(formula, data)
  list(statistic = test$chisq, expected = test$exp)
}

on_pbc <- Surv(time, dead) ~ age + bili + albumin + edema + stage
on_flchain <- Surv(futime, death) ~ age + sex + kappa + lambda + creatinine
expected <- list(
  cox_pbc = cox(on_pbc, pbc, at = 1000),
  cox_pbc_strata = cox(Surv(time, dead) ~ age + bili + albumin + strata(edema, sex), pbc, at = 1000),
  cox_flchain = cox(on_flchain, flchain, at = 1000),
  cox_flchain_years = cox(Surv(years, death) ~ age + sex + kappa, flchain, at = 5),
  cox_flchain_years_breslow = cox(Surv(years, death) ~ age + sex + kappa, flchain, "breslow", at = 5),
  cox_flchain_by_age = cox(Surv(age, exit, death) ~ kappa + lambda + mgus + strata(sex), flchain, at = 80),
  log_rank_pbc = log_rank(Surv(time, dead) ~ stage, pbc),
  log_rank_flchain = log_rank(Surv(years, death) ~ flc.grp, flchain),
  # With no tied events, the log-rank statistic is Cox's score test, which also takes late entry.
  log_rank_by_age = coxph(
    Surv(age, age + futime / 365.25 + seq_along(age) * 1e-8, death) ~ factor(flc.grp), flchain, timefix = FALSE
  )$score
)
for (distribution in c("weibull", "lognormal", "loglogistic")) {
  expected[[paste0("aft_pbc_", distribution)]] <- aft(on_pbc, pbc, distribution)
  expected[[paste0("aft_flchain_", distribution)]] <- aft(on_flchain, flchain, distribution)
}
write <- function(values, name) {
  jsonlite::write_json(values, file.path("tests/expected", name), digits = 12, auto_unbox = TRUE, pretty = TRUE)
}
write(expected, "regressions.json")

for (path in commandArgs(trailingOnly = TRUE)) {
  claims <- read.csv(path, na.strings = "")
  claims <- subset(claims, entry_days >= 0 & time_days > entry_days & age >= 16 & age <= 70)
  fit <- cox(Surv(entry_days, time_days, event) ~ age + sex + cause, claims)
  write(c(fit, rows = nrow(claims)), "french.json")
}
