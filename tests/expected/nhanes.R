# Usage, from the project's root: Rscript tests/expected/nhanes.R NHANES.csv.gz
suppressPackageStartupMessages(library(survey))
table <- read.csv(commandArgs(TRUE)[1], na.strings = "")
design <- svydesign(ids = ~survey_psu, strata = ~survey_stratum, weights = ~survey_weight_mec2yr, data = table, nest = TRUE)
tight <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
fit <- function(rows) {
  found <- svycoxph(Surv(time_months, event) ~ age + sex + race + bmi, rows, control = tight)
  list(coefficients = unname(coef(found)), se = unname(sqrt(diag(vcov(found)))))
}
cases <- list(all = fit(design), old_diabetics = fit(subset(design, age >= 75 & diabetes == "yes")))
jsonlite::write_json(cases, "tests/expected/nhanes.json", digits = I(13))
