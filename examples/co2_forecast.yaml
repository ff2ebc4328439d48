# A smaller model of the same series, scored on its last two years.
#
#     kerndsl fit examples/co2_forecast.yaml -o co2.kdsl

kernel: |
  trend    = RBF(horizon * year)
  seasonal = Periodic(period=fixed(year))
  rest     = Matern32(0.5 * year)
  trend + seasonal + rest

data:
  path: data/co2_weekly.csv
  target: co2
  holdout: last:104

model:
  type: gp
  mean: linear

bindings:
  horizon: 30
