import itertools
import json
from contextlib import suppress

import numpy as np
import pytest
from support import SHARED, needs_shared

from xornet import DataError
from xornet.hopfield import HopfieldMemory, read_cities, solve_tsp

OPTIMA = {
    "burma14": 3323,
    "ulysses16": 6859,
    "gr17": 2085,
    "bayg29": 1610,
    "berlin52": 7542,
    "st70": 675,
}


def test_a_memory_restores_a_damaged_pattern_by_lowering_the_energy():
    random = np.random.default_rng(0)
    patterns = random.choice([-1, 1], (5, 10, 10))
    memory = HopfieldMemory(100).store(patterns)
    cue = patterns[2] * random.choice([1, -1], (10, 10), p=[0.85, 0.15])
    np.testing.assert_array_equal(memory.recall(cue), patterns[2])
    assert memory.energy(patterns[2]) < memory.energy(cue)
    assert HopfieldMemory(2).store([1, -1]).energy([1, -1]) == -0.5
    with pytest.raises(DataError, match=r"−1 or \+1"):
        memory.store(np.zeros(100))


def length_of(distances, tour):
    return distances[tour, np.roll(tour, 1)].sum()


@pytest.mark.parametrize("cities", range(1, 9))
def test_small_tours_are_the_shortest_even_with_cities_on_top_of_each_other(cities):
    places = np.random.default_rng(cities).integers(0, 3, (cities, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    tour = solve_tsp(distances)
    assert sorted(tour.cities) == list(range(cities))
    shortest = min(
        length_of(distances, [0, *rest]) for rest in itertools.permutations(range(1, cities))
    )
    assert tour.length == pytest.approx(shortest) == length_of(distances, tour.cities)


@needs_shared
def test_tsplib_tours_are_valid_and_near_the_optimum(command):
    gaps = []
    for name, optimum in OPTIMA.items():
        path = SHARED / "tsp" / f"{name}.tsp"
        result = json.loads(command("tsp", path, "--json").out)
        distances = read_cities(path).distances
        assert sorted(result["tour"]) == list(range(1, len(distances) + 1))
        assert (
            optimum
            <= length_of(distances, np.array(result["tour"]) - 1)
            == result["length"]
            <= result["network_length"]
        )
        gaps.append([result["network_length"] / optimum - 1, result["length"] / optimum - 1])
    assert (np.mean(gaps, axis=0) <= [0.07, 0.02]).all()


def explicit(form, numbers):
    return (
        "TYPE: TSP\nDIMENSION : 3\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: "
        f"{form}\nEDGE_WEIGHT_SECTION\n{numbers}\nEOF\n"
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (explicit("FULL_MATRIX", "0 3 4\n3 0 5\n4 5 0"), [3, 4, 5]),
        (explicit("UPPER_ROW", "3 4 5"), [3, 4, 5]),
        (explicit("LOWER_DIAG_ROW", "0 3 0 4\n5 0"), [3, 4, 5]),
        (
            "DIMENSION: 3\r\nEDGE_WEIGHT_TYPE: ATT\r\nNODE_COORD_SECTION\r\n1 0 0\r\n2 30 10\r\n3 0 4e1",
            [10, 13, 14],
        ),
        ("name;x;y\nA;0;0\nB;3,0;0\nC;0;4", [3, 4, 5]),
        ("1,0,0\n2,3,0\n3,0,4", [3, 4, 5]),
        ("lat,lon\n0,0\n90,0\n0,90", [6371 * np.pi / 2] * 3),
    ],
    ids=range(7),
)
def test_each_kind_of_file(tmp_path, content, expected):
    (tmp_path / "f").write_bytes(content.encode())
    np.testing.assert_allclose(
        read_cities(tmp_path / "f").distances[np.triu_indices(3, 1)], expected
    )


def placed(kind, rows, more=""):
    lines = "".join(f"{at} {' '.join(map(str, row))}\n" for at, row in enumerate(rows, 1))
    return (
        f"DIMENSION: {len(rows)}\nEDGE_WEIGHT_TYPE: {kind}\nNODE_COORD_SECTION\n{lines}{more}EOF\n"
    )


@pytest.mark.parametrize(
    ("kind", "distance"),
    [("EUC_2D", 5), ("CEIL_2D", 6), ("MAN_2D", 8), ("MAX_2D", 4), ("EUC_3D", 14), ("MAN_3D", 20),
     ("MAX_3D", 13)],
)  # fmt: skip
def test_each_kind_of_distance_is_rounded_as_tsplib_says(tmp_path, kind, distance):
    rows = np.array([[0, 0, 0], [3.3, -4.3, 12.5]])[:, : int(kind[-2])]
    (tmp_path / "f").write_text(placed(kind, rows))
    cities = read_cities(tmp_path / "f")
    assert cities.distances.tolist() == [[0, distance], [distance, 0]]
    np.testing.assert_array_equal(cities.places, rows[:, :2])


SQUARE = [(0, 0), (30, 0), (30, 40), (0, 40)]


@pytest.mark.parametrize("keyword", ["FIXED_EDGES_SECTION", "FIXED_EDGES :"])
def test_the_command_keeps_a_fixed_edge(command, tmp_path, keyword):
    (tmp_path / "f").write_text(placed("EUC_2D", SQUARE, f"{keyword}\n1 3\n-1\n"))
    result = json.loads(command("tsp", "f", "--json").out)
    assert result["length"] == result["network_length"] == 160
    assert result["tour"] in ([1, 3, 4, 2], [1, 2, 4, 3])


@pytest.mark.parametrize("count", range(1, 9))
def test_fixed_edges_give_the_shortest_tour_that_has_them(count):
    def edges_of(tour):
        return [*map(frozenset, zip(tour, np.roll(tour, 1), strict=True))]

    random = np.random.default_rng(count)
    places = random.random((8, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    fixed = set(random.permutation(edges_of(random.permutation(8)))[:count])
    tour = solve_tsp(distances, fixed_edges=map(tuple, fixed))
    assert sorted(tour.cities) == list(range(8))
    assert fixed <= set(edges_of(tour.cities))
    tours = ([0, *rest] for rest in itertools.permutations(range(1, 8)))
    shortest = min(length_of(distances, each) for each in tours if fixed <= set(edges_of(each)))
    assert tour.length == pytest.approx(shortest)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (placed("EUC_2D", SQUARE, "EDGE_DATA_SECTION\n1 2\n-1\n"), "EDGE_DATA_SECTION is not"),
        (placed("EUC_2D", SQUARE, "DEPOT_SECTION\n1\n-1\n"), "DEPOT_SECTION is not"),
        (placed("EUC_2D", SQUARE, "SALESMEN: 2\n"), "SALESMEN is not"),
        (placed("EUC_2D", SQUARE, "TYPE: TSPTW\n"), "type is TSPTW"),
        (placed("XRAY1", SQUARE), "is XRAY1"),
        (placed("EUC_3D", SQUARE), "has 12 numbers"),
        (placed("EUC_2D", [(0, "1,5")]), "line 4 has '1,5'"),
        (placed("EUC_2D", SQUARE).replace("\n4 ", "\n3 "), "city 3 twice"),
        (placed("EUC_2D", SQUARE).replace("NODE_COORD", "DISPLAY_DATA"), "lacks NODE_COORD"),
        (placed("EUC_2D", SQUARE, "FIXED_EDGES_SECTION\n1 5\n-1\n"), "names 5"),
        (placed("EUC_2D", SQUARE, "FIXED_EDGES_SECTION\n1 1\n-1\n"), "two different"),
        (placed("EUC_2D", SQUARE, "FIXED_EDGES_SECTION\n1 2 1 3 1 4 -1\n"), "3 fixed edges meet"),
        (placed("EUC_2D", SQUARE, "FIXED_EDGES_SECTION\n1 2 2 3 3 1 -1\n"), "loop of only 3"),
    ],
    ids=range(13),
)
def test_what_cannot_be_honoured_is_refused_by_name(command, tmp_path, content, cause):
    (tmp_path / "f").write_text(content)
    assert cause in command("tsp", "f", status=1).error


def test_a_plot_the_limit_and_damaged_files(command, tmp_path):
    (tmp_path / "f.csv").write_text("x,y\n0,0\n1,1\n1,0\n0,1\n")
    assert "4 after" in command("tsp", "f.csv", "-o", "tour.svg").out
    assert (tmp_path / "tour.svg").stat().st_size > 1000
    text, random, read = explicit("UPPER_ROW", "3 4 5"), np.random.default_rng(0), 0
    (tmp_path / "f").write_text(text.replace("3\n", "99999999\n", 1))
    assert "1 to 200" in command("tsp", "f", status=1).error
    for at in random.integers(len(text), size=500):
        (tmp_path / "f").write_text(text[:at] + random.choice(list("09-:\n .xe")) + text[at + 1 :])
        with suppress(DataError):
            read += bool(solve_tsp(read_cities(tmp_path / "f").distances))
    assert 0 < read < 500
