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
from osdsc.spark import coarsening, codes, parcels, regions, shards, sizing, thesis
from osdsc.spark.parcels import DRIVER
from osdsc.spark.pipeline import join_lists
from osdsc.spark.rows import row_uniforms, table_labels
from osdsc.spark.search import Coded, Copies, Floats, Probes, as_received, route_tables, search_region
from tests.spark.inputs import blobs


def shuffle(senders, n_addresses=16, n_tasks=3):
    starts, packets = parcels.task_starts(n_addresses, n_tasks), defaultdict(list)
    for sender, sent in enumerate(senders):
        for task, packet in parcels.pack(starts, sender, sent):
            packets[task].insert(0, pickle.loads(pickle.dumps(packet)))  # Spark keeps no order.
    received = [own for task, width in enumerate(np.diff(starts)) for own in parcels.unpack(width, packets[task])]
    addresses = [*range(n_addresses), DRIVER]
    return {address: own for address, own in zip(addresses, received, strict=True) if own}


def then(step, partitions):
    return shuffle(
        step(partition, list(partitions[partition])) for partition in sorted(partitions) if partition != DRIVER
    )


def search(points, settings, cuts=()):
    region_map = regions.plan_regions(np.unique(points[np.isfinite(points[:, 0])], axis=0), len(points), settings)
    tables = [Table(part, start) for part, start in zip(np.split(points, cuts), [0, *cuts], strict=True)]
    partitions = shuffle(route_tables([table], FeatureMap(), region_map) for table in tables)
    probed = np.arange(1, len(points), 20)
    probes = as_received(Probes(probed, points[probed]), region_map)
    return [next(search_region(region_map, probes, settings, *addressed)) for addressed in partitions.items()]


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


def test_a_plan_is_the_same_when_its_sample_is_visited_in_small_chunks(monkeypatch):
    points = wide("even")
    whole = regions.plan_regions(points, 10**6, Clustering())
    monkeypatch.setattr(regions, "_CHUNK_VALUES", 4000)
    np.testing.assert_equal(regions.plan_regions(points, 10**6, Clustering())[1:], whole[1:])


def test_a_row_repeated_many_times_travels_once():
    points = blobs(2, 2000)[0]
    region_map = regions.plan_regions(points, len(points), Clustering())
    received = shuffle([route_tables([Table(points[:1].repeat(5000, 0))], FeatureMap(), region_map)]).values()
    parts = [part for messages in received for part in messages]
    assert {len(part.rows) for part in parcels.of_type(Floats, parts)} == {1}
    assert [len(part.rows) for part in parcels.of_type(Copies, parts)] == [4999]


def wide(shape):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3000, 40)).astype(np.float32)
    if shape == "wild cells":
        points[::100, 3] = 1e6
        points[7, 5] = -1e12
    elif shape == "far blob":
        points[:300] += 1e5
    elif shape == "tight clumps":
        points[:600] = points[:20].repeat(30, 0) + 1e-4 * rng.normal(size=(600, 40))
    elif shape == "curve":
        points = np.sin(rng.random((3000, 1)) * rng.normal(size=40) * 3).astype(np.float32)
    elif shape == "equal rows":
        points[2000:] = points[:1000]
    return points


@pytest.mark.parametrize("shape", ["even", "wild cells", "far blob", "tight clumps", "curve", "equal rows"])
def test_byte_codes_find_the_same_neighbours_as_floats(shape, monkeypatch):
    points = wide(shape)
    coded = join(search(points, Clustering(), [1500]), len(points))
    monkeypatch.setattr(codes, "_LARGEST_ERROR", 0)
    plain = join(search(points, Clustering(), [1500]), len(points))
    np.testing.assert_array_equal(coded.row_nodes, plain.row_nodes)
    distances = plain.neighbors.squared_distances
    assert (np.abs(coded.neighbors.squared_distances - distances) <= 0.02 * distances[:, -1:]).all()
    assert (coded.neighbors.ids[:, :, None] == plain.neighbors.ids[:, None, :]).any(axis=2).mean() > 0.98
    assert coded.recall == pytest.approx(plain.recall, abs=0.01)


def test_wide_rows_travel_as_bytes_and_rows_with_one_code_stay_apart():
    points = wide("even")
    region_map = regions.plan_regions(points, len(points), Clustering())
    twins = points.copy()
    twins[:, 0] = np.nextafter(twins[:, 0], np.inf)
    tables = [Table(points), Table(twins, 3000), Table(points, 6000)]
    received = shuffle(route_tables([table], FeatureMap(), region_map) for table in tables)
    parts = [part for messages in received.values() for part in messages]
    assert sum(len(part.rows) for part in parcels.of_type(Coded, parts)) > 0.9 * sum(len(part.rows) for part in parts)
    probes = Probes(np.array([0]), points[:1])
    lists = [next(search_region(region_map, probes, Clustering(), *addressed)) for addressed in received.items()]
    assert sorted(join(lists, 9000).counts) == [1] * 3000 + [2] * 3000
    for messages in shard(lists, Clustering()).values():
        part = shards.weigh(messages, typical_scale(lists[0].neighbors.squared_distances), Clustering())
        assert np.isfinite(part.graph.weights).all()


@pytest.mark.parametrize("buffer_bytes", [500, 2**20], ids=["on disk", "in memory"])
@pytest.mark.parametrize("n_tasks", [1, 7, 300])
def test_records_and_messages_arrive_in_their_senders_order(n_tasks, buffer_bytes, monkeypatch):
    monkeypatch.setattr(parcels, "BUFFER_BYTES", buffer_bytes)
    addresses = np.random.default_rng(0).integers(300, size=4000)
    numbers = np.arange(4000).reshape(4, 20, 50)
    senders = [
        [(DRIVER, sender), *((addresses[some], Copies(some, -some)) for some in own), (299, sender)]
        for sender, own in enumerate(numbers)
    ]
    received = shuffle(senders, 300, n_tasks)
    assert received.pop(DRIVER) == received[299][:4] == [0, 1, 2, 3]
    for address in range(300):
        expected = np.flatnonzero(addresses == address)
        np.testing.assert_array_equal(received[address][-1], [expected, -expected])


def test_a_task_sends_one_packet_to_each_task_however_many_pieces_and_regions_they_hold():
    sent = [(np.arange(10_000), Copies(*np.zeros((2, 10_000), np.int32)))] * 50
    assert len(list(parcels.pack(parcels.task_starts(10_000, 100), 0, sent))) == parcels.task_count(10_000, 2) == 100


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
    bounds = np.array([0, 1000, 3000])

    def carried_down(is_closed, is_full=(False,) * 3):
        moves = coarsening.Moves.of(labels, coarse.volumes, coarse.sizes, settings)
        moves = moves._replace(is_closed=np.array(is_closed), is_full=np.array(is_full))
        moved = then(partial(coarsening.label_region, offsets, labels, moves), grouped)
        sent = then(partial(coarsening.finish_region, moves, bounds), moved)
        final = np.concatenate([table_labels(bounds, table, sent[table]) for table in range(2)])
        np.testing.assert_array_equal(np.bincount(*np.concatenate(sent[DRIVER], axis=1)), np.bincount(final))
        return final

    before, final = labels[groups][joined.row_nodes], carried_down([False] * 3)
    assert np.mean(final != truth) < np.mean(before != truth)
    assert final[before == 0].any()
    assert not carried_down([False] * 3, [False, False, True])[before == 0].any()
    assert not carried_down([False, True, False])[before == 0].any()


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
