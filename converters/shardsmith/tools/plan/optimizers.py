"""How many arrays of a weight's size each of Keras's optimizers keeps beside it. "momentum" is SGD with momentum."""

SLOTS = {"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "lion": 1, "adam": 2, "adamw": 2, "ftrl": 2}
