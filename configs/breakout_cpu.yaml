# Breakout on a laptop's CPU.
# The Atari preset supplies the rest: Adam at 2.5e-4, batch 32, layer norm, an update per 4 steps.
agent: dqn
env: Breakout
actions: [NOOP, FIRE, RIGHT, LEFT]
steps: 350_000
torso: nips
dueling: true
dueling_streams: false
n_step: 5
epsilon_decay_steps: 60_000
final_learning_rate_fraction: 0.3
