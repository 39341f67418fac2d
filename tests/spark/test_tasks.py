"""What the tasks compute, with plain lists in place of Spark's shuffles."""

import pickle
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from osdsc.features.feature_map import FeatureMap
from osdsc.graph.affinity import build_graph, typical_scale
from osdsc.io import Table
from osdsc.settings import Clustering
from osdsc.spark import coarsening, regions, shards, sizing, thesis
from osdsc.spark.exchange import DRIVER
from osdsc.spark.pipeline import join_lists
from osdsc.spark.rows import row_uniforms, table_labels
from osdsc.spark.search import Probes, route_table, search_region
from tests.spark.inputs import blobs


def shuffle(senders):
    partitions = defaultdict(list)
    for sent in senders:
        for address, message in sent:
            partitions[address].append(pickle.loads(pickle.dumps(message)))
    return partitions


def then(step, partitions):
    return shuffle(
        step(partition, list(partitions[partition])) for partition in sorted(partitions) if partition != DRIVER
    )


def search(points, settings, cuts=()):
    region_map = regions.plan_regions(np.unique(points[np.isfinite(points[:, 0])], axis=0), len(points), settings)
    tables = [Table(part, start) for part, start in zip(np.split(points, cuts), [0, *cuts], strict=True)]
    partitions = shuffle(route_table(table, FeatureMap(), region_map) for table in tables)
    probed = np.arange(1, len(points), 20)
    probes = Probes(probed, points[probed])
    return [next(search_region(probes, settings, region, partitions[region])) for region in range(region_map.n_regions)]


def join(lists, n_rows):
    return join_lists([(part.nodes, part.neighbors, part.check) for part in lists], n_rows)


def shard(lists, settings):
    return then(partial(shards.symmetrize, settings), shuffle(shards.send_lists(1, part) for part in lists))


@pytest.mark.parametrize("dims", [2, 8])
def test_regions_find_the_true_neighbours_and_report_their_recall(dims):
    points = np.random.default_rng(0).normal(size=(4000, dims)).astype(np.float32)
    lists = search(points, Clustering())
    joined = join(lists, len(points))
    true = KDTree(points).query(points[joined.rows], joined.neighbors.ids.shape[1] + 1)[1][:, 1:]
    found = (joined.rows[joined.neighbors.ids][:, :, None] == true[:, None, :]).any(axis=2)
    assert len(lists) == 4
    assert found.mean() > 0.98
    assert joined.recall == pytest.approx(found[joined.row_nodes[1::20]].mean(), abs=1e-3)


def test_lists_do_not_depend_on_how_rows_were_split():
    points = np.tile(blobs(4, 300, apart=4)[0], (2, 1))
    whole, split = (join(search(points, Clustering(), cuts), len(points)) for cuts in ([], [7, 7, 900, 1500, 2399]))
    np.testing.assert_equal(split, whole)


def test_equal_rows_are_one_node_and_unusable_rows_are_none():
    points = np.tile(blobs(3, 200)[0], (3, 1))
    points[0] = np.nan
    joined = join(search(points, Clustering(), [500, 1000]), len(points))
    assert joined.row_nodes[0] == -1
    assert sorted(joined.counts) == [2] + [3] * 599
    np.testing.assert_array_equal(points[joined.rows[joined.row_nodes[1:]]], points[1:])
    assert not (joined.neighbors.ids == np.arange(600)[:, None]).any()


@pytest.mark.parametrize("clump", [1.0, 1e-3, 1e-5], ids=["even", "tight", "tighter"])
def test_no_task_gets_much_more_than_its_share(clump):
    points = np.random.default_rng(0).normal(size=(40_000, 64)).astype(np.float32)
    points[::2] = 1 + clump * points[::2]
    region_map = regions.plan_regions(points[:16_000], 3_000_000, Clustering())
    routes, share = region_map.route(points[16_000:]), 24_000 / region_map.n_regions
    assert region_map.n_regions == sizing.region_count(3_000_000, 64) > 10
    assert np.bincount(routes.homes).max() < 2 * share
    assert np.bincount(routes.halo_regions).max() < 1.3 * sizing.LARGEST_HALO * share


def test_a_row_repeated_many_times_travels_once():
    points = blobs(2, 2000)[0]
    region_map = regions.plan_regions(points, len(points), Clustering())
    blocks = [block for _, block in route_table(Table(points[:1].repeat(5000, 0)), FeatureMap(), region_map)]
    assert {len(block.points) for block in blocks} == {1}
    assert sum(len(block.nodes.members) for block in blocks) == 5000


@pytest.mark.parametrize("options", [{}, {"symmetrize": "mutual"}, {"kernel": "gaussian"}], ids=str)
def test_shards_add_up_to_the_graph_built_on_one_node(options):
    settings, points = Clustering(**options), blobs(3, 500, apart=3)[0]
    points = np.r_[points, points[:200], points[:50]]
    lists = search(points, settings, [600])
    joined = join(lists, len(points))
    expected = build_graph(joined.neighbors, joined.counts, settings)

    found, volumes = np.zeros((expected.n_nodes,) * 2), np.zeros(expected.n_nodes)
    for messages in shard(lists, settings).values():
        part = shards.weigh(messages, typical_scale(joined.neighbors.squared_distances), settings)
        nodes = joined.row_nodes[np.r_[part.nodes.rows, part.ghost_rows]]
        np.add.at(found, (nodes[part.graph.sources()], nodes[part.graph.indices]), part.graph.weights)
        volumes[nodes] += part.graph.volumes
        assert len(part.ghost_rows)
    np.testing.assert_allclose(found, expected.dense(), rtol=1e-4)
    single = joined.counts == 1
    np.testing.assert_allclose(volumes[single], expected.volumes[single], rtol=1e-4)
    np.testing.assert_allclose(volumes, expected.volumes, rtol=0.2)  # Equal rows weigh as is usual in their region.


def test_coarse_graph_sums_the_fine_edges_and_boundary_moves_repair_its_labels():
    settings, (points, truth) = Clustering(), blobs(2, 1500, apart=3.5)
    lists = search(points, settings)
    joined = join(lists, len(points))
    typical = typical_scale(joined.neighbors.squared_distances)
    grouped = then(partial(coarsening.group_region, 1 / 50, typical, settings), shard(lists, settings))
    offsets = np.cumsum([0, *grouped[DRIVER]])
    parts = then(partial(coarsening.contract_region, offsets), grouped)
    own_parts = (parts[region][0] for region in range(len(lists)))
    coarse, rows = coarsening.assemble(own_parts, offsets[-1], sum(parts[DRIVER]))

    names = np.concatenate([shards.receive(grouped[region])[0].values for region in range(len(lists))])
    groups = offsets[names[:, 0]] + names[:, 1]
    merge = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    expected = (merge.T @ build_graph(joined.neighbors, joined.counts, settings).to_scipy() @ merge).toarray()
    assert coarse.n_nodes < len(points) / 10
    np.testing.assert_allclose(coarse.volumes, expected.sum(axis=1), rtol=1e-4)
    np.testing.assert_allclose(coarse.dense(), expected - np.diag(expected.diagonal()), rtol=1e-4)
    np.testing.assert_array_equal(groups[joined.row_nodes[rows]], np.arange(coarse.n_nodes))

    labels = (merge.T @ truth[joined.rows] > coarse.sizes / 2).astype(np.int32)
    totals, bounds = np.bincount(labels + 1, coarse.volumes), np.array([0, 1000, 3000])
    moved = then(partial(coarsening.label_region, offsets, labels, totals), grouped)
    sent = then(partial(coarsening.finish_region, totals, bounds), moved)
    final = np.concatenate([table_labels(bounds, table, sent[table]) for table in range(2)])
    assert np.mean(final != truth) < np.mean(labels[groups] != truth[joined.rows])
    np.testing.assert_array_equal(np.sum(sent[DRIVER], axis=0)[1:], np.bincount(final))


def test_row_draws_are_uniform_and_follow_the_row_and_the_seed():
    drawn = row_uniforms(np.arange(100_000), 0)
    np.testing.assert_allclose(np.histogram(drawn, 10, (0, 1))[0], 10_000, rtol=0.04)
    np.testing.assert_array_equal(row_uniforms(np.arange(500, 600), 0), drawn[500:600])
    assert abs(np.corrcoef(drawn, row_uniforms(np.arange(100_000), 1))[0, 1]) < 0.02


def test_missed_copies_of_eigenvalue_zero_are_restored():
    affinity = sparse.block_diag([np.ones((size, size)) - np.eye(size) for size in (5, 3, 4)]).toarray()
    degrees, components = affinity.sum(axis=1), np.repeat([0, 1, 2], [5, 3, 4])
    laplacian = np.eye(12) - affinity / np.sqrt(np.outer(degrees, degrees))
    values, vectors = np.linalg.eigh(laplacian)
    found = [0, 3, 4, 5]  # As ARPACK may return them: one copy of the three.
    restored, basis = thesis.with_null_space(values[found], vectors[:, found], components, degrees)
    np.testing.assert_allclose(restored, values[:4], atol=1e-12)
    np.testing.assert_allclose(laplacian @ basis, basis * restored, atol=1e-12)
    np.testing.assert_allclose(basis.T @ basis, np.eye(4), atol=1e-12)
