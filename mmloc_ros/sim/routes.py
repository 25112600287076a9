"""Collision-free routes that cover a whole site, on a probabilistic roadmap."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from mmloc_ros.channel.image_sources import is_segment_blocked
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm, compute_segment_distances, to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import is_free, sample_free_points


class Roadmap:
    """The largest connected component of a graph whose `nodes` (S, 2) lie in free space."""

    def __init__(self, site: Site, clearance_m: float, rng: np.random.Generator) -> None:
        nodes = _sample_nodes(site, clearance_m, rng)
        edge_m = _compute_edge_lengths(site, nodes, clearance_m)
        component = connected_components(edge_m, directed=False)[1]
        is_kept = component == np.bincount(component).argmax()
        self.nodes = nodes[is_kept]
        self._edge_m = (edge_m + edge_m.T)[np.ix_(is_kept, is_kept)]

    def generate_route(self, start: int, rng: np.random.Generator) -> Iterator[complex]:
        """Endless points x + iy from node `start`, through goals far from the recent route."""
        # A node's priority is its distance from the route so far, and grows as the robot travels.
        priority_m = compute_norm(self.nodes - self.nodes[start])
        extent_m = priority_m.max()
        while True:
            yield complex(*self.nodes[start])
            goal = int(np.argmax(priority_m * rng.uniform(0.5, 1, len(self.nodes))))
            path = self._find_shortest_path(start, goal)
            yield from (path[1:] @ np.array([1, 1j])).tolist()
            priority_m += (
                0.1 * extent_m * len(path) * CONFIG.route_spacing_m / CONFIG.revisit_distance_m
            )
            path_distance_m = compute_norm(self.nodes[:, None] - path[::4]).min(axis=1)
            priority_m = np.minimum(priority_m, path_distance_m)
            priority_m[goal] = 0
            start = goal

    def _find_shortest_path(self, start: int, goal: int) -> Floats:
        """The path between two nodes, as points (N, 2) that are `route_spacing_m` apart."""
        goal_distance_m, successors = dijkstra(self._edge_m, indices=goal, return_predecessors=True)
        indices = [start]
        while indices[-1] != goal:
            indices.append(successors[indices[-1]])
        arc_length_m = goal_distance_m[start] - goal_distance_m[indices]
        samples_m = np.arange(0, arc_length_m[-1] + 1e-9, CONFIG.route_spacing_m)
        return np.column_stack(
            [np.interp(samples_m, arc_length_m, axis) for axis in self.nodes[indices].T]
        )


def _sample_nodes(site: Site, clearance_m: float, rng: np.random.Generator) -> Floats:
    """Uniform nodes, and nodes around corners for the doorways that uniform ones would miss."""
    offsets = 1.3 * clearance_m * to_unit_vector(np.arange(8) * np.pi / 4)
    corner_nodes = (site.walls[:, 0][:, None] + offsets).reshape(-1, 2)
    corner_nodes = rng.permutation(corner_nodes[is_free(site, corner_nodes, clearance_m)])
    uniform_nodes = sample_free_points(site, CONFIG.roadmap_node_count, rng, clearance_m)
    return np.concatenate([uniform_nodes, corner_nodes[: 2 * CONFIG.roadmap_node_count]])


def _compute_edge_lengths(site: Site, nodes: Floats, clearance_m: float) -> Floats:
    """The upper triangle (S, S) of the lengths of collision-free edges; 0 means no edge."""
    edge_m = np.zeros((len(nodes), len(nodes)))
    for index, node in enumerate(nodes[:-1]):
        distance_m = compute_norm(nodes - node)
        ends = np.flatnonzero((np.arange(len(nodes)) > index) & (distance_m > 0))
        segments = np.stack(np.broadcast_arrays(node, nodes[ends]), axis=1)
        corner_distance_m = compute_segment_distances(segments, site.walls[:, 0]).min(axis=0)
        is_clear = (corner_distance_m >= clearance_m) & ~is_segment_blocked(
            node, nodes[ends], site.walls
        )
        edge_m[index, ends] = np.where(is_clear, distance_m[ends], 0.0)
    return edge_m
