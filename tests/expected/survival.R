# Writes survival.json. Needs survival 3.8 and jsonlite. R merges nearly equal times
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

# A risk score with many ties, on times with many ties.
scores <- function(data, time) {
  harrell <- concordance(Surv(years, death) ~ risk, data, reverse = TRUE, timefix = FALSE)
  uno <- function(...) concordance(Surv(years, death) ~ risk, data, reverse = TRUE, timewt = "n/G2", ...)$concordance
  weight <- rttright(Surv(years, death) ~ 1, data, times = time + 0.5)
  case <- data$years <= time & data$death == 1
  control <- data$years > time
  ahead <- outer(data$risk[case], data$risk[control], function(a, b) (a > b) + (a == b) / 2)
  list(
    pairs = unname(harrell$count[1:3]), harrell = harrell$concordance, harrell_error = sqrt(harrell$var),
    uno = uno(), uno_to_time = uno(ymax = time),
    brier = sum(weight * (control - exp(-data$risk / 40))^2) / sum(weight),
    auc = sum(weight[case] * ahead %*% weight[control]) / sum(weight[case]) / sum(weight[control])
  )
}
tied <- transform(flchain, years = ceiling(futime / 365), risk = age %/% 3)
late <- concordance(Surv(age, exit, death) ~ flc.grp, by_age, reverse = TRUE, timefix = FALSE)

# Weights, clusters and strata.
weighted <- function(data, time) {
  row <- seq_len(nrow(data))
  data <- transform(data, w = 0.5 + row %% 7 / 4, family = (row - 1) %/% 3, clinic = row %% 101)
  both <- function(fit) c(fit$concordance, sqrt(fit$var))
  plain <- Surv(years, death) ~ risk
  within <- Surv(years, death) ~ risk + strata(flc.grp)
  weight <- rttright(Surv(years, death) ~ 1, data, weights = w, times = time + 0.5)
  known <- weight > 0
  list(
    rows = both(concordance(plain, data, weights = w, reverse = TRUE)),
    families = both(concordance(plain, data, weights = w, cluster = family, reverse = TRUE)),
    clinics_within_strata = both(concordance(within, data, weights = w, cluster = clinic, reverse = TRUE)),
    uno = both(concordance(plain, data, weights = w, timewt = "n/G2", reverse = TRUE)),
    brier = sum(weight * ((data$years > time) - exp(-data$risk / 40))^2) / sum(weight),
    auc = concordance((data$years <= time)[known] ~ data$risk[known], weights = weight[known])$concordance
  )
}

expected <- list(
  scores_flchain = scores(tied, 8),
  weighted_scores_flchain = weighted(tied, 8),
  concordance_flchain_by_age = list(pairs = unname(late$count[1:3]), harrell_error = sqrt(late$var)),
  km_pbc = km(Surv(time, status == 2) ~ 1, pbc, c(400, 1000, 3000)),
  km_pbc_by_sex = km(Surv(time, status == 2) ~ sex, pbc, c(400, 1000, 3000)),
  km_flchain = km(Surv(futime, death) ~ 1, flchain, c(0, 1000, 5000)),
  km_flchain_by_age = km(Surv(age, exit, death) ~ 1, by_age, c(60.5, 80.5, 95.5)),
  ipc_weights_pbc = unname(rttright(Surv(time, status == 2) ~ 1, pbc, timefix = FALSE, renorm = FALSE))
)
jsonlite::write_json(expected, "tests/expected/survival.json", digits = 12, auto_unbox = TRUE, na = "null", pretty = TRUE)
