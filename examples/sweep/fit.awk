# Fits y = 3x + 1 to noisy points by stochastic gradient descent. It stands in for your training script, and needs no Python.
BEGIN {
	srand(seed)
	for (step = 0; step < 500; step++) {
		x = 2 * rand() - 1
		error = w * x + b - (3 * x + 1 + 0.2 * (rand() - 0.5))
		dw = momentum * dw + error * x
		db = momentum * db + error
		w -= lr * dw
		b -= lr * db
	}
	result = sprintf("%.6f is the loss for LR=%s MOMENTUM=%s SEED=%s", (w - 3) ^ 2 / 3 + (b - 1) ^ 2, lr, momentum, seed)
	print result
	print result > "metrics.txt"
	print w, b > "model.txt"
}
