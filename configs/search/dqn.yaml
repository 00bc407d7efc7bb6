# A search space for tfrl.sweep --search: each setting has a range or a list of choices.
learning_rate: {low: 2e-4, high: 5e-3, log: true}
target_period_updates: {low: 20, high: 1000, log: true}
batch_size: [32, 64, 128]
hidden_sizes: [[64, 64], [128, 128]]
double: [false, true]
