# Mnih et al. 2015, "Human-level control through deep reinforcement learning".
# Choose a game with --env.
agent: dqn
env: Breakout
steps: 50_000_000
num_envs: 1
layer_norm: false
initializer: fan_in
output_initializer: fan_in
optimizer: rmsprop
# The paper adds 0.01 under the root to gradients summed over 32 rows; tfrl averages them.
optimizer_epsilon: 9.765625e-6
replay_capacity: 1_000_000
warmup_steps: 50_000
target_period_updates: 2_500 # 10,000 steps
epsilon_end: 0.1
epsilon_decay_steps: 1_000_000
eval_epsilon: 0.05
eval_episodes: 30
eval_every_steps: 250_000
