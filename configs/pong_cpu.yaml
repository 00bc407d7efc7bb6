# Pong on a laptop's CPU.
# For Breakout: --env=Breakout --actions=NOOP,FIRE,RIGHT,LEFT --stop_at_return=null
# The Atari preset supplies the rest: Adam, batch 32, layer norm, an update per 4 steps.
agent: c51
env: Pong
actions: [NOOP, RIGHT, LEFT]
steps: 350_000
stop_at_return: 19
eval_every_steps: 25_000
torso: motion
dueling: true
dueling_streams: false
prioritized: true
n_step: 7
# Rewards are clipped to 1 and come dozens of steps apart, so discounted returns stay small.
value_min: -3
value_max: 3
atoms: 31
learning_rate: 5.0e-4
final_learning_rate_fraction: 0.1
learning_rate_decay_steps: 300_000
warmup_steps: 4_000
epsilon_decay_steps: 30_000
target_period_updates: 200
