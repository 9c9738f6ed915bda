from collections import Counter
from itertools import permutations

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from worldmodel import UserError
from worldmodel.envs.env import Env, Seeds
from worldmodel.envs.gridworld import GRIDWORLD_ID, MODES, Gridworld
from worldmodel.settings.schema import EnvSettings

UP, DOWN, LEFT, RIGHT = range(4)


def play(moves, **settings):
    env = Env(EnvSettings(name="gridworld:static", **settings), Seeds(0, 0))
    return [env.step(np.array(move)) for move in [UP, *moves]][1:]


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_checker_passes(mode):
    check_env(gymnasium.make(GRIDWORLD_ID, mode=mode).unwrapped)


@pytest.mark.parametrize(
    ("moves", "total", "success"),
    [([LEFT, LEFT], -11, False), ([DOWN, DOWN, LEFT, LEFT, LEFT, UP, UP], 4, True)],
)
def test_the_pit_and_the_goal_end_the_game(moves, total, success):
    step, report = play(moves)[-1]
    assert step["is_terminal"]
    assert (report.score.total_reward, report.score.success) == (total, success)


@pytest.mark.parametrize(("penalty", "bump", "noise"), [(False, -1, 0.1), (True, -5, 0.01)])
def test_a_bump_leaves_the_player_in_place_and_is_not_terminal(penalty, bump, noise):
    steps = [step for step, _ in play([RIGHT, DOWN, LEFT, LEFT], kwargs={"wall_penalty": penalty})]
    assert [step["reward"] for step in steps] == [bump, -1, -1, bump]
    assert not any(step["is_last"] or step["is_terminal"] for step in steps)
    assert steps[-1]["state"].reshape(4, 16).argmax(1).tolist() == [6, 0, 1, 5]
    assert noise / 2 < (steps[-1]["state"] % 1).max() < noise


def test_the_fiftieth_move_is_a_time_out():
    results = play([UP] * 50)
    assert [bool(step["is_last"]) for step, _ in results] == [False] * 49 + [True]
    assert not results[-1][0]["is_terminal"]


def test_pixels_show_the_four_pieces():
    image = play([DOWN], obs="pixels", image_size=8)[0][0]["image"][::2, ::2]
    assert np.argwhere(image.any(-1)).tolist() == [[0, 0], [0, 1], [1, 1], [1, 3]]
    assert len(np.unique(image.reshape(-1, 3), axis=0)) == 5


@pytest.mark.parametrize(("mode", "cells"), [("player", [13, 1, 1, 1]), ("random", [16] * 4)])
def test_boards_are_drawn_uniformly(mode, cells):
    game, boards = Gridworld(mode), []
    game.reset(seed=0)
    for _ in range(8000):
        game.reset()
        boards.append(game.pieces)
    assert all(len(set(board)) == 4 for board in boards)
    counts = [Counter(piece).values() for piece in zip(*boards, strict=True)]
    assert [len(count) for count in counts] == cells
    assert all(min(count) > 0.75 * max(count) for count in counts)


def test_the_share_of_boards_that_can_be_won():
    game, cells, winnable = Gridworld(), list(np.ndindex(4, 4)), 0
    for goal, pit, wall in permutations(cells, 3):
        # Moves can be undone, so the winning starts are the cells that the goal's can reach.
        reached = [goal]
        for cell in reached:
            for move in range(4):
                game.pieces = [cell, goal, pit, wall]
                if not game.step(move)[2] and game.pieces[0] not in reached:
                    reached.append(game.pieces[0])
        winnable += len(reached) - 1
    assert winnable == 43_472


@pytest.mark.parametrize(
    ("name", "size", "message"), [("fixed", 4, "static"), ("static", 3, "4 to")]
)
def test_mistakes_are_named(name, size, message):
    with pytest.raises(UserError, match=message):
        Env(EnvSettings(name=f"gridworld:{name}", kwargs={"size": size}), Seeds(0, 0))
