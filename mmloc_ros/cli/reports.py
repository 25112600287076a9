"""The reporting commands: map, plan and reproduce."""

import argparse
from pathlib import Path

from mmloc_ros.cli import options
from mmloc_ros.core.errors import InputError


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommands to `commands`."""
    parser = options.add_command(commands, "map", "export an occupancy grid for Nav2's map server")
    parser.add_argument("model", type=Path, metavar="MODEL")
    options.add_output_option(parser, "FILE", ".yaml; the .pgm image is written beside it")
    parser.add_argument(
        "--resolution",
        type=options.parse_positive,
        default=0.05,
        metavar="M",
        help="cell size in metres; default: 0.05",
    )
    parser.set_defaults(run=_run_map)

    parser = options.add_command(commands, "plan", "plot a placement's error bound and ambiguity")
    parser.add_argument("site", metavar="SITE", help="a site file, or a built-in name")
    parser.add_argument(
        "--out", type=Path, default=Path("plan.png"), metavar="FILE", help="default: plan.png"
    )
    parser.add_argument(
        "--sensor", choices=("auto", "mmwave", "optical"), default="auto", help="default: all"
    )
    parser.set_defaults(run=_run_plan)

    parser = options.add_command(commands, "reproduce", "reproduce a paper's figures and tables")
    parser.add_argument("paper", choices=("mmwave", "optical"))
    options.add_output_option(parser, "DIR", "an interrupted run resumes from this directory")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter runs")
    parser.add_argument(
        "--seed", type=options.parse_seed, default=0, metavar="N", help="default: 0"
    )
    parser.add_argument("--jobs", type=options.parse_count, metavar="N", help="default: all cores")
    parser.add_argument("--dask", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    parser.set_defaults(run=_run_reproduce)


def _run_map(arguments: argparse.Namespace) -> None:
    from mmloc_ros.io.model_file import load_model
    from mmloc_ros.report.occupancy import build_occupancy_grid, check_grid_output, save_grid

    check_grid_output(arguments.out)
    grid = build_occupancy_grid(load_model(arguments.model), arguments.resolution)
    if grid is None:
        raise InputError(f"{arguments.model}: has no floor plan, walls or keyframes")
    save_grid(grid, arguments.out)
    rows, columns = grid.cells.shape
    print(f"{arguments.out}: {columns} x {rows} cells of {grid.resolution_m:g} m")


def _run_plan(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.site_file import find_site
    from mmloc_ros.report.plan import plot_placement
    from mmloc_ros.report.plots import check_plot_output

    check_plot_output(arguments.out)
    site = find_site(arguments.site)
    with show_progress("planning"):
        summary = plot_placement(site, arguments.out, arguments.sensor)
    print(summary)


def _run_reproduce(arguments: argparse.Namespace) -> None:
    from mmloc_ros.report.papers import mmwave_paper, optical_paper
    from mmloc_ros.report.papers.outputs import check_paper_outputs
    from mmloc_ros.report.papers.sweep import connect_cluster

    check_paper_outputs(arguments.out, arguments.paper)
    paper = mmwave_paper if arguments.paper == "mmwave" else optical_paper
    with connect_cluster(arguments.dask):
        print(
            paper.reproduce_paper(
                arguments.out, arguments.quick, arguments.seed, arguments.jobs or -1
            )
        )
