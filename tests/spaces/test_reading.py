"""How each leaf of an observation is read, stored and exported."""

import numpy as np
import pytest
import toys
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Text, Tuple
from helpers import CHOICE, VECTOR, last_checkpoint, stored_columns, tiny_fit
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tfrl.experience import footprint
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import Observations
from tfrl.spaces.settings import SpaceSettings

CAMERA = Box(0, 255, (36, 40, 3), np.uint8)
RIG = Dict(
    camera=CAMERA,
    depth=Box(0, 5, (2, 32, 32)),
    grid=MultiDiscrete(np.full((5, 6), 3)),
    item=Discrete(5_000, start=10),
    note=Text(5),
    pair=Tuple([Text(2), Box(-9, 9, (2,), np.int8)]),
)


def read(space, channels="guess", **settings):
    return Observations(space, SpaceSettings(channels=channels, one_hot_limit=1024, **settings))


@pytest.mark.parametrize(
    ("space", "channels", "words"),
    [
        (Box(0, 255, (40, 48), np.uint8), "guess", "40 x 48 picture with 1 channel"),
        (Box(0, 1, (40, 48)), "guess", "40 x 48 picture"),
        (Box(0, 1, (3, 64, 48)), "guess", "64 x 48 picture with 3 channels (first)"),
        (Box(0, 255, (4, 64, 48, 3), np.uint8), "guess", "64 x 48 picture with 12 channels (last)"),
        (
            Box(0, 255, (4, 3, 64, 48), np.uint8),
            "guess",
            "64 x 48 picture with 12 channels (first)",
        ),
        (Box(0, 1, (8, 8, 12), bool), "guess", "8 x 8 board with 12 channels (last)"),
        (Box(0, 1, (12, 8, 8), bool), "guess", "8 x 8 board with 12 channels (first)"),
        (Box(0, 1, (8, 8, 12), bool), "first", "8 x 12 board with 8 channels (first)"),
        (Box(-1, 1, (6, 7), np.int8), "guess", "6 x 7 board with 1 channel"),
        (MultiBinary((6, 7)), "guess", "6 x 7 board"),
        (MultiDiscrete(np.full((6, 7), 3)), "guess", "6 x 7 board with 3 channels"),
        (Box(0, 1, (6, 7)), "guess", "42 numbers, flattened"),
        (Box(0, 1, (6, 7)), "last", "6 x 7 board"),
        (Box(-np.inf, np.inf, (60, 40)), "guess", "2,400 numbers, flattened"),
        (Box(0, 1, (3, 3, 2)), "guess", "18 numbers"),
        (CAMERA, "none", "4,320 numbers, flattened"),
        (Discrete(1024), "guess", "one of 1,024 values, one-hot"),
        (MultiDiscrete([3, 2000]), "guess", "2 categories with 2,003 values in all, embedded"),
    ],
)
def test_guesses_and_overrides(space, channels, words):
    assert words in read(space, channels).describe()[0]


@pytest.mark.parametrize(
    ("shape", "channels", "to_last"),
    [
        ((6, 7), "last", lambda x: x[..., None]),
        ((2, 6, 7), "first", lambda x: np.stack(list(x), axis=-1)),
        ((2, 6, 7, 3), "last", lambda x: np.concatenate(list(x), axis=-1)),
        ((2, 3, 6, 7), "first", lambda x: np.stack([c for frame in x for c in frame], axis=-1)),
    ],
)
def test_every_layout_reaches_the_convolutions_with_its_pixels_in_place(shape, channels, to_last):
    from tfrl.networks.encoder import Encoder

    space = Box(0, 1, shape, seed=0)
    encoder = Encoder(
        Interface.of(toys.Anything(space, CHOICE), SpaceSettings((), channels, 9)), 1, False, True
    )
    picture = space.sample()
    assert_array_equal(encoder({"observation": picture[None]}).features[0], to_last(picture))


def test_observation_keys():
    nested = Dict(arm=Dict(angle=VECTOR, load=VECTOR), clock=VECTOR, goal=VECTOR)
    leaves = read(nested, observation_keys=("arm.load", "goal")).leaves
    assert [leaf.name for leaf in leaves] == ["observation_arm_load", "observation_goal"]
    with pytest.raises(tfrl.UsageError, match=r"no 'clok'\. Did you mean clock"):
        read(nested, observation_keys=("clok",))
    with pytest.raises(tfrl.UsageError, match=r"Text.* is not supported"):
        read(Dict(note=Text(3)))


def test_a_space_of_strings_that_is_no_text_is_left_out_too():
    observations = read(Dict(mission=Space(dtype=str), view=VECTOR))
    assert observations.left_out == {"observation_mission": "Space"}


@pytest.mark.slow
def test_mixed_leaves_keep_their_dtypes_and_the_export_takes_the_raw_observation(capsys):
    run = tiny_fit("dqn", lambda: toys.Anything(RIG, CHOICE), torso="nips", steps=24, history=2)
    said = capsys.readouterr().err
    assert "observation_note: left out" in said
    assert "observation_item: one of 5,000 values, embedded" in said
    state = last_checkpoint(run.logdir)["agent"]
    assert stored_columns(state)["observation/observation_pair_1"].dtype == np.int8
    frames = state["replay"]["store"]["frames"]
    assert frames["observation_camera"]["chunks"]["0"].shape == (24 + 6, 36 * 40 * 3)
    assert state["variables"]["encoder/observation_depth/moments"].shape == (3, 2)
    inputs = {leaf.name: leaf.input_dtype for leaf in run.policy._interface.leaves}
    assert inputs == {
        "observation_camera": np.uint8,
        "observation_depth": np.float32,
        **dict.fromkeys(["observation_grid", "observation_item", "observation_pair_1"], np.int64),
    }
    RIG.seed(0)
    first, other = RIG.sample(), RIG.sample()
    changed = [
        first | {key: other[key]} for key in ("note", "camera", "depth", "grid", "item", "pair")
    ]
    q = run.policy.predict([first, *changed])["q_values"]
    assert_allclose(q[1], q[0], rtol=1e-5)
    assert not np.isclose(q[2:], q[0], rtol=1e-5, atol=0).all(axis=1).any()


@pytest.mark.parametrize(
    ("settings", "is_flat"), [({}, False), (dict(channels="lone_image", one_hot_limit=2e3), True)]
)
def test_an_own_torso_gets_the_leaves_as_a_built_in_one_does(settings, is_flat):
    from tfrl.backend import keras, tf

    def torso(spec):
        seen.append([tuple(one.shape) for one in tf.nest.flatten(spec)])
        return keras.layers.Lambda(lambda x: tf.nest.flatten(x)[-1][:, :3])

    seen, space = [], Dict(camera=CAMERA, item=Discrete(2000))
    agent = tfrl.Agent("dqn", space, CHOICE, torso=torso, replay_capacity=9, **settings)
    if is_flat:
        assert seen[0] == [(36 * 40 * 3 + 2000,)]
    else:
        assert (seen[0][0], agent.config.one_hot_limit) == ((36, 40, 3), 1024)
        assert seen[0][1] < (2000,)


def test_a_torso_for_one_vector_that_gets_a_dict_is_told_the_fix():
    space = Dict(board=MultiBinary((6, 7)), clock=VECTOR)
    with pytest.raises(tfrl.UsageError, match=r"observation_board.*set channels=lone_image"):
        tfrl.Agent("dqn", space, CHOICE, torso=toys.small_torso, replay_capacity=9)


def test_at_first_a_switch_has_as_much_say_as_the_picture_beside_it():
    space = Dict(camera=CAMERA, switch=Discrete(2), seed=0)
    settings = dict(torso="nips", output_initializer="glorot", replay_capacity=9)
    agent = tfrl.Agent("dqn", space, Discrete(50), **settings)
    agent.export("new")
    first, other = space.sample(), space.sample()
    changed = [first | {"switch": 1 - first["switch"]}, first | {"camera": other["camera"]}]
    q = tfrl.load("new").predict([first, *changed])["q_values"]
    by_switch, by_picture = np.std(q[1:] - q[0], axis=1)
    assert 1 < by_switch / by_picture < 10


def test_a_large_picture_is_averaged_down():
    agent = tfrl.Agent(
        "dqn", Box(0, 255, (360, 480, 3), np.uint8), CHOICE, replay_capacity=9, torso="nips"
    )
    assert agent._trainer.agent.model.encoder.spec.shape == (90, 120, 3)


def test_a_default_capacity_shrinks_to_fit_and_a_given_one_is_refused(monkeypatch):
    monkeypatch.setattr(footprint, "machine_bytes", lambda: 10**8)
    with pytest.warns(UserWarning, match="default replay_capacity of 100,000.* so it is 11,000"):
        assert tfrl.Agent("dqn", CAMERA, CHOICE, torso="nips").config.replay_capacity == 11_000
    with pytest.raises(tfrl.UsageError, match="replay_capacity=100000 needs"):
        tfrl.Agent("dqn", CAMERA, CHOICE, replay_capacity=100_000)
