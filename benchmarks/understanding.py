"""How long truth tables take to learn exactly, and how near to the optimum the tours come."""

import time
from statistics import mean

from timing import SHARED, print_header, print_row, print_setting, print_target, race

import xornet
from xornet.data.logic.pla import read_pla
from xornet.hopfield import read_cities, solve_tsp

OPTIMA = {
    "burma14": 3323,
    "ulysses16": 6859,
    "gr17": 2085,
    "bayg29": 1610,
    "berlin52": 7542,
    "st70": 675,
}


def learning_time(path, precision):
    table = read_pla(path).table()

    def learn():
        answers = xornet.train(path, precision=precision, verbose=False).predict(table.x)
        assert (answers.reshape(table.y.shape) == table.y)[table.cares].all()

    return race({"learn": learn}, rounds=1, burst=0)["learn"]


def main():
    print_setting()
    paths = [
        path for path in sorted((SHARED / "logic").glob("*.pla")) if read_pla(path).inputs <= 10
    ]
    for precision in "float", "xnor":
        slowest = max(learning_time(path, precision) for path in paths)
        print_target(
            f"Slowest of {len(paths)} PLA files, {precision}", slowest, 10, " s", at_most=True
        )
    print()
    print_header("Instance", "Network, % over", "Polished, % over", "Seconds")
    results = []
    for name, optimum in OPTIMA.items():
        start = time.perf_counter()
        tour = solve_tsp(read_cities(SHARED / "tsp" / f"{name}.tsp").distances)
        gaps = (100 * (length / optimum - 1) for length in (tour.network_length, tour.length))
        results.append((*gaps, time.perf_counter() - start))
        print_row(name, *results[-1])
    print()
    network, polished, seconds = zip(*results, strict=True)
    print_target("Mean gap of the network", mean(network), 7, "%", at_most=True)
    print_target("Mean gap after polishing", mean(polished), 2, "%", at_most=True)
    print_target("Slowest", max(seconds), 5, " s", at_most=True)


if __name__ == "__main__":
    main()
