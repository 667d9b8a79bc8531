# Writes survival.json. Needs the packages survival and jsonlite. R merges nearly equal times
# unless told timefix = FALSE; mpisurv never does.
library(survival)

pbc <- read.csv("data/pbc.csv")
flchain <- read.csv("data/flchain.csv")

km <- function(formula, data, times) {
  fit <- survfit(formula, data, timefix = FALSE)
  at <- summary(fit, times = times)
  medians <- quantile(fit, 0.5)
  list(
    at_risk = at$n.risk, survival = at$surv, standard_error = at$std.err, lower = at$lower, upper = at$upper,
    median = I(c(medians$quantile)), median_lower = I(c(medians$lower)), median_upper = I(c(medians$upper))
  )
}

# On the scale of age, everyone enters late.
by_age <- subset(transform(flchain, exit = age + futime / 365.25), futime > 0)

expected <- list(
  km_pbc = km(Surv(time, status == 2) ~ 1, pbc, c(400, 1000, 3000)),
  km_pbc_by_sex = km(Surv(time, status == 2) ~ sex, pbc, c(400, 1000, 3000)),
  km_flchain = km(Surv(futime, death) ~ 1, flchain, c(0, 1000, 5000)),
  km_flchain_by_age = km(Surv(age, exit, death) ~ 1, by_age, c(60.5, 80.5, 95.5)),
  ipc_weights_pbc = unname(rttright(Surv(time, status == 2) ~ 1, pbc, timefix = FALSE))
)
jsonlite::write_json(expected, "tests/expected/survival.json", digits = 12, auto_unbox = TRUE, na = "null", pretty = TRUE)
