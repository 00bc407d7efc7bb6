# Mnih et al. 2013, "Playing Atari with Deep Reinforcement Learning". Choose a game with --env.
# The paper gives no learning rate, warm-up or initialisation; these are the Nature paper's.
agent: dqn_nips
env: Breakout
steps: 10_000_000
num_envs: 1
layer_norm: false
initializer: fan_in
output_initializer: fan_in
optimizer: rmsprop
optimizer_epsilon: 9.765625e-6
updates_per_step: 1
replay_capacity: 1_000_000
warmup_steps: 50_000
epsilon_end: 0.1
epsilon_decay_steps: 1_000_000
eval_epsilon: 0.05
eval_every_steps: 50_000
terminal_on_life_loss: false
