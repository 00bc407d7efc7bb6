# Pong on a laptop's CPU.
# The Atari preset supplies the rest: Adam, batch 32, layer norm, an update per 4 steps.
agent: c51
env: Pong
actions: [NOOP, RIGHT, LEFT]
steps: 900_000
stop_at_return: 19
eval_every_steps: 45_000
torso: slim
dueling: true
dueling_streams: false
prioritized: true
priority_beta_steps: 450_000
n_step: 8
# Rewards are clipped to 1 and come dozens of steps apart, so discounted returns stay small.
value_min: -3
value_max: 3
atoms: 31
learning_rate: 5.0e-4
final_learning_rate_fraction: 0.1
learning_rate_decay_steps: 300_000
warmup_steps: 4_000
epsilon_decay_steps: 20_000
target_period_updates: 200
