# Writes formulas.json: what R makes of formulas, and its fits with them.
library(survival)
library(splines)

pbc <- na.omit(read.csv("data/pbc.csv"))
pbc$dead <- pbc$status == 2
flchain <- subset(read.csv("data/flchain.csv"), futime > 0 & !is.na(creatinine))

# The terms, and a sum down each column that would show any wrong cell.
columns <- function(text) {
  formula <- as.formula(paste("~", text))
  few <- pbc[c("age", "sex", "edema", "bili", "albumin", "alk.phos", "stage")]
  x <- model.matrix(formula, few)
  decomposed <- qr(x)
  x <- x[, sort(decomposed$pivot[seq_len(decomposed$rank)])[-1], drop = FALSE]
  list(
    terms = I(attr(terms(formula, data = few), "term.labels")), names = I(sub(", Inf]", ",Inf]", colnames(x), fixed = TRUE)),
    sums = I(unname(drop(sin(seq_len(nrow(x))) %*% x)))
  )
}
texts <- c(
  ".", ". - age + log(age)", "1 + age + age + sex - bili", "age:sex + sex + age", "sex + sex:age", "age:sex",
  "sex:factor(stage)", "sex + factor(edema):sex", "age + factor(edema):sex + age:sex", "age*bili*sex - age:bili:sex",
  "(age + bili)*(sex + albumin)", "(age + bili):(age + bili)", "(. - stage - edema - albumin):age",
  "log(bili) + log1p(bili) + log2(age) + log10(alk.phos) + sqrt(albumin)", "log(bili + 1, 2) + log(age, base = 3)",
  "I(age^2) + I(-age**-0.5^2) + I(bili/albumin*2 - 1e-3) + I((age - 50)/10/2) + I(2^log(bili))",
  "factor(edema) + factor(stage, levels = c(4, 1, 2, 3)) + factor(sex, levels = c('m', 'f'))",
  "cut(age, 3) + cut(bili, c(-Inf, 1, 3.4, Inf))", "cut(bili, c(0.3, 1, 28), include.lowest = TRUE)",
  "cut(bili, breaks = c(28, 1, 0.3), right = FALSE, include.lowest = T)", "cut(alk.phos, c(0, 1200, 1204, 20000))",
  "cut(log(bili), 2, labels = c('low', 'high')):age", "ns(age, 2)", "ns(age, 2) + ns(log(bili), df = 6)",
  "ns(age, knots = c(60, 40)) + ns(bili, df = 3, Boundary.knots = c(1, 10))", "ns(age, knots = c(45, 45, 60))",
  "ns(age, 3)*factor(edema)", "ns(age, 2):ns(bili, 3)"
)

wald <- function(b, v) drop(t(b) %*% solve(v, b))

# `linear` is the same formula with each spline as a line. The contrasts that leave its span test linearity.
described <- function(fit, linear, data) {
  x <- model.matrix(fit)
  x <- x[, colnames(x) != "(Intercept)"]
  b <- coef(fit)[colnames(x)]
  v <- vcov(fit)[colnames(x), colnames(x)]
  labels <- attr(terms(fit), "term.labels")
  labels <- labels[!startsWith(labels, "strata")]
  assigned <- attr(model.matrix(reformulate(labels), data), "assign")[-1]
  lines <- qr.coef(qr(cbind(1, x)), model.matrix(linear, data)[, -1])[-1, ]
  contrasts <- t(qr.Q(qr(lines), complete = TRUE)[, -seq_len(ncol(lines))])
  list(
    coefficients = unname(coef(fit)), covariance = unname(vcov(fit)[names(coef(fit)), names(coef(fit))]),
    log_likelihood = fit$loglik[2], concordance = concordance(fit)$concordance,
    term_tests = sapply(seq_along(labels), function(at) wald(b[assigned == at], v[assigned == at, assigned == at])),
    linearity = wald(contrasts %*% b, contrasts %*% v %*% t(contrasts))
  )
}

# The first and last ages lie beyond the boundary knots.
new <- data.frame(
  age = c(20, 55, 70, 110), sex = c("F", "M", "F", "M"), kappa = c(0.5, 1, 3, 2), lambda = c(1, 2, 3, 1),
  creatinine = c(0.7, 1, 2, 1.2), mgus = c(0, 1, 0, 0)
)
text <- "ns(age, df = 4)*sex + log(kappa) + factor(mgus) + I(lambda/kappa) + cut(creatinine, c(0, 1, 1.5, Inf))"
linear <- ~ age*sex + log(kappa) + factor(mgus) + I(lambda/kappa) + cut(creatinine, c(0, 1, 1.5, Inf))
formula <- as.formula(paste("Surv(futime, death) ~", text))

cox <- coxph(formula, flchain, control = coxph.control(eps = 1e-12, toler.chol = 1e-14, timefix = FALSE))
aft <- survreg(formula, flchain, control = survreg.control(rel.tolerance = 1e-13))
layered <- coxph(Surv(time, dead) ~ age + age:sex + log(bili) + strata(sex), pbc)
late <- coxph(Surv(age, age + futime / 365.25, death) ~ log(kappa) + sex, flchain, timefix = FALSE)

# The effect of age in men, against the median age.
ages <- c(median(flchain$age), quantile(flchain$age, c(0.01, 0.99)))
men <- model.matrix(cox, data.frame(age = ages, sex = "M", kappa = 1, lambda = 1, creatinine = 1, mgus = 0))
changes <- sweep(men[-1, ], 2, men[1, ])

expected <- list(
  columns = setNames(lapply(texts, columns), texts), formula = text, new = as.list(new),
  cox = c(described(cox, linear, flchain), list(
    predictor = unname(predict(cox, new, reference = "zero")), survival = drop(summary(survfit(cox, new), times = 1000)$surv),
    age_in_men = unname(drop(changes %*% coef(cox))), its_error = unname(sqrt(diag(changes %*% vcov(cox) %*% t(changes))))
  )),
  aft = c(described(aft, linear, flchain), list(
    predictor = unname(predict(aft, new, type = "lp")),
    survival = unname(1 - psurvreg(1000, predict(aft, new, type = "lp"), aft$scale))
  )),
  stratified = list(coefficients = unname(coef(layered)), concordance = concordance(layered)$concordance),
  late_entry = list(concordance = concordance(late, timefix = FALSE)$concordance)
)
jsonlite::write_json(expected, "tests/expected/formulas.json", digits = I(12), auto_unbox = TRUE)
