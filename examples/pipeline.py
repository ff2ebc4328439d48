"""Kernels as steps of scikit-learn pipelines, with the kernel's text as a parameter to search over.

python examples/pipeline.py
"""

from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

import kerndsl as kd

X, y = make_moons(900, noise=0.2, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=300, random_state=0)

pipeline = Pipeline([("features", kd.KernelFeatures()), ("classifier", LogisticRegression(C=10))])
kernels = ["Linear()", "Polynomial(2)", "nystrom(RBF(), rank=40)", "rff(Matern32(), features=200)"]
search = GridSearchCV(pipeline, {"features__kernel": kernels}, cv=3).fit(X_train, y_train)

for kernel, score in zip(kernels, search.cv_results_["mean_test_score"], strict=True):
    print(f"{score:.3f}  {kernel}")
accuracy = search.score(X_test, y_test)
print(f"best: {search.best_estimator_['features'].kernel_:.3}, with held-out accuracy {accuracy:.3f}")
