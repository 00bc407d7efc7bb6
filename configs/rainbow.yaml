# Hessel et al. 2018, "Rainbow: Combining Improvements in Deep Reinforcement Learning".
# Choose a game with --env.
agent: rainbow
env: Breakout
steps: 50_000_000
num_envs: 1
layer_norm: false
initializer: fan_in
output_initializer: fan_in
learning_rate: 6.25e-5
optimizer_epsilon: 1.5e-4
replay_capacity: 1_000_000
warmup_steps: 20_000 # 80,000 frames
target_period_updates: 2_000 # 32,000 frames
eval_every_steps: 1_000_000
