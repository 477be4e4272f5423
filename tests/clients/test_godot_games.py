"""The page "Your first agent in Godot", followed from an empty project, and the three games."""

import json
import re
import shlex
import shutil
from pathlib import Path
from statistics import mean

import pytest

from tests.clients.godot_support import SOURCE, gdscript_in, scene
from tests.clients.support import OWN_NETWORK, assert_trains_while_a_copy_is_killed, run
from tests.support import RLLINK, ROOT

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900), pytest.mark.usefixtures("project")]

PAGE = ROOT / "docs/first-agent-godot.md"
MEADOW, THING, BUG, AGENT, EYES = gdscript_in(PAGE)
COMMANDS = re.findall(r"^rllink (.*)", PAGE.read_text("utf-8"), re.M)
SETTINGS = 'config_version=4\n[application]\nrun/main_scene="res://meadow.tscn"\n'
PRESET = f"""[preset.0]
name="Linux"
platform="Linux/X11"
runnable=true
export_filter="all_resources"
include_filter="*.json, addons/rllink*"
exclude_filter=""
patch_list=PoolStringArray()
[preset.0.options]
custom_template/release="{shutil.which("godot3-runner")}"
"""
# This autoload prints the returns of the first episodes to begin, so short ones are not favoured.
SCORER = """extends Node
var wanted = int(OS.get_environment("EPISODES"))
var counted = {}
var returns = []
func _enter_tree():
    get_tree().connect("node_added", self, "watch")
func watch(node):
    if node.has_signal("episode_ended"):
        node.connect("episode_ended", self, "note", [node])
        node.add_to_group("idle")
func _physics_process(_delta):
    for agent in get_tree().get_nodes_in_group("idle"):
        if agent._rllink._has_decided and counted.size() + returns.size() < wanted:
            counted[agent] = true
            agent.remove_from_group("idle")
    if Engine.get_physics_frames() > 100000:
        get_tree().quit(1)
func note(episode_return, agent):
    if counted.erase(agent):
        returns.append(episode_return)
        if returns.size() == wanted:
            print("returns ", returns)
            get_tree().quit()
    agent.add_to_group("idle")
"""
# It steers toward the nearest food that the rays see, and away from fire that is close ahead.
SCRIPTED = """func _heuristic():
	var seen = body.get_node("Rays").sense()
	var ahead = [0, 1, 15, 2, 14, 3, 13, 4, 12]
	for ray in ahead.slice(0, 4):
		if seen.fire[ray] > 0.85:
			return {"turn": -1 if ray < 8 else 1, "run": false}
	var best = 0
	for ray in ahead:
		best = ray if seen.food[ray] > seen.food[best] else best
	return {"turn": (best if best < 8 else best - 16) / 2.0, "run": true}
"""


def write(folder, **files):
    for name, text in files.items():
        Path(folder, name.replace("__", ".")).write_text(text, encoding="utf-8")


def add_scorer(folder):
    write(folder, scorer__gd=SCORER)
    with Path(folder, "project.godot").open("a", encoding="utf-8") as settings:
        settings.write('\n[autoload]\nScorer="*res://scorer.gd"\n')


def mean_return(*godot, episodes):
    """A game's mean return where no server can be reached."""
    env = {"EPISODES": str(episodes), "RLLINK_ADDRESS": "", "RLLINK_SEED": "1"}
    output = run(*godot, "--fixed-fps", 60, env=env, timeout=200)
    assert "SCRIPT ERROR" not in output and "rllink:" not in output, output
    returns = json.loads(re.search(r"returns (.*)", output)[1])
    print("mean return", mean(returns))
    return mean(returns)


def command(number, *more):
    """One of the page's commands, with any free port, and with more options for rllink."""
    line = COMMANDS[number].replace("-- godot", "-- godot3-server")
    verb, *words = shlex.split(line)
    return [*RLLINK, verb, *(["--port", "0"] if verb == "launch" else []), *more, *words]


def export():
    """Export the game, which also has the editor learn the kit's class names."""
    run("godot3-server", "--export", "Linux", Path("../game").absolute())


@pytest.fixture
def bugs(monkeypatch):
    """The page's project after its step 3, as the current folder."""
    for folder in ("rllink", "rllink_godot3"):
        shutil.copytree(SOURCE / "addons" / folder, Path("bugs/addons", folder))
    monkeypatch.chdir("bugs")
    write(".", meadow__gd=MEADOW, thing__gd=THING, bug__gd=BUG + EYES, bug_agent__gd=AGENT)
    write(
        ".",
        meadow__tscn=scene("Meadow", "Node2D"),
        project__godot=SETTINGS,
        export_presets__cfg=PRESET,
    )
    add_scorer(".")


def ship():
    write(".", bug__gd=BUG + EYES.replace("# agent.policy_file", "agent.policy_file"))


def test_the_page_needs_few_lines_for_rllink():
    lines = [line for line in (AGENT + EYES).splitlines() if line.strip()]
    assert len(lines) <= 25


@pytest.mark.usefixtures("bugs")
def test_the_bugs_train_while_a_copy_is_killed_and_play_as_well_when_exported():
    export()
    launch = command(0, "--seed", "0", "--stop-steps", "400000")
    assert_trains_while_a_copy_is_killed(launch, "godot3-server")
    run(*command(1))
    ship()
    export()
    game = ["xvfb-run", "-a", "../game", "--audio-driver", "Dummy", "--disable-render-loop"]
    # An episode's return has a standard deviation of 9, and each run gives another policy.
    assert mean_return(*game, episodes=320) > 11


@pytest.mark.usefixtures("bugs")
def test_a_scripted_player_is_cloned_in_a_project_that_no_editor_has_opened():
    by_path = '"res://addons/rllink_godot3/agent.gd"'
    sensor = 'preload("res://addons/rllink_godot3/ray_sensor_2d.gd")'
    assert by_path in PAGE.read_text("utf-8") and sensor in PAGE.read_text("utf-8")
    agent = AGENT.replace("RLAgent", by_path).partition("func _heuristic")[0] + SCRIPTED
    eyes = EYES.replace("RLRaySensor2D", sensor)
    write(".", bug_agent__gd=agent, bug__gd=BUG + eyes + "\tagent.mode = agent.Mode.DEMO\n")
    fast = ["--rllink-speed=max", "--fixed-fps", "60"]
    run(*command(2, "--seed", "0", "--stop-steps", "15000"), *fast, timeout=300)
    run(*command(3, "--seed", "0"), timeout=300)
    run(*command(4))
    write(".", bug__gd=BUG + eyes)
    teacher = mean_return(*OWN_NETWORK, "godot3-server", episodes=48)
    clone = mean_return(*OWN_NETWORK, "godot3-server", "--rllink-policy=policy.json", episodes=48)
    assert teacher > 12 and clone > 8  # A bug that acts at random earns less than 1.


@pytest.mark.parametrize(
    ("game", "episodes", "goal"), [("defender", 5, 20), ("flock", 24, 17), ("tower", 6, 13)]
)
def test_a_shipped_game_plays_well_and_trains(project, game, episodes, goal):
    add_scorer(project)
    godot = ["godot3-server", "--path", project, f"games/{game}/{game}.tscn"]
    assert mean_return(*OWN_NETWORK, *godot, episodes=episodes) > goal
    launch = [*RLLINK, "launch", "--port", 0, "--run-dir", "run", "--stop-steps", 1000]
    assert "reached 1,000 steps" in run(*launch, "--", *godot, "--fixed-fps", 60)
    assert "SCRIPT ERROR" not in Path("run/simulators/copy-0.log").read_text("utf-8")


def test_a_list_learns_the_tower_faster_than_the_same_game_padded(project):
    godot = ["godot3-server", "--path", project, "games/tower/tower.tscn"]
    returns = []
    for name, flags in {"list": [], "padded": ["--padded"]}.items():
        options = ["--port", 0, "--run-dir", name, "--seed", 0, "--stop-steps", 10_000]
        output = run(
            *RLLINK, "launch", *options, "--", *godot, "--fixed-fps", 60, *flags, timeout=400
        )
        returns.append(float(re.findall(r"default: return (\S+),", output)[-1]))
    print("returns", returns)
    assert returns[0] > returns[1] + 3


def test_the_padded_tower_is_the_same_game(project):
    """With no heuristic and no policy, both agents take their first item."""
    godot = ["godot3-server", "--path", project, "games/tower/tower.tscn"]
    agent = project / "games/tower/agent.gd"
    agent.write_text(agent.read_text("utf-8").partition("## A person")[0], encoding="utf-8")
    tower = agent.with_name("tower.gd")
    tower.write_text(tower.read_text("utf-8").replace("agent.policy_file", "# "), encoding="utf-8")
    add_scorer(project)
    listed, padded = (mean_return(*OWN_NETWORK, *godot, *x, episodes=3) for x in ([], ["--padded"]))
    assert listed == padded
