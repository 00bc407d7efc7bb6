# Lillicrap et al. 2015, "Continuous control with deep reinforcement learning", for vectors.
# The ddpg preset supplies its Ornstein-Uhlenbeck noise, and the default is its batch of 64.
agent: ddpg
env: Pendulum
steps: 40_000
hidden_sizes: [400, 300]
action_layer: 2
batch_norm: true
initializer: fan_in
output_initializer: small
learning_rate: 1.0e-3
actor_learning_rate: 1.0e-4
l2: 0.01
tau: 0.001
replay_capacity: 1_000_000
updates_per_step: 1
# The paper has none of these aids.
n_step: 1
final_learning_rate_fraction: 1
normalize_observations: false
layer_norm: false
weight_decay: 0
reward_scale: 1
longest_hold_steps: 1
