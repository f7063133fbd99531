"""Labels, indices and slices at and past the ends of their range."""

import numpy as np

import nnabla.functions as F
from shortcuts import count, ints, ones, refuses, same, value, value_and_grad, var

# Labels and indices out of range


def test_out_of_range_label_one_past_last_class_in_softmax_cross_entropy():
    refuses(lambda t: value(F.softmax_cross_entropy(var(count(2, 3)), ints([[t], [0]]))), 2, 3)


def test_out_of_range_label_far_off_in_softmax_cross_entropy():
    refuses(
        lambda t: value(F.softmax_cross_entropy(var(count(2, 3)), ints([[0], [t]]))),
        1,
        900000000,
        naming=900000000,
    )


def test_out_of_range_label_in_categorical_cross_entropy():
    refuses(
        lambda t: value(F.categorical_cross_entropy(ones(2, 4) / 4, ints([[t], [0]]))), 3, 4217, naming=4217
    )


def test_out_of_range_label_in_confusion_matrix():
    refuses(lambda t: value(F.confusion_matrix(var(count(2, 3)), ints([[t], [0]]))), 2, 7)


def test_out_of_range_index_one_past_last_row_in_embed():
    refuses(lambda i: value(F.embed(ints([0, i]), var(count(4, 2)))), 3, 4)


def test_out_of_range_index_far_off_in_embed():
    refuses(lambda i: value(F.embed(ints([i]), var(count(4, 2)))), 3, 800000000, naming=800000000)


def test_out_of_range_index_in_gather():
    refuses(lambda i: value(F.gather(var(count(4, 2)), ints([i]), axis=0)), 3, 4217, naming=4217)


def test_out_of_range_index_in_gather_nd():
    refuses(lambda i: value(F.gather_nd(var(count(4, 2)), ints([[i]]))), -4, 4217, naming=4217)


def test_out_of_range_index_in_scatter_add():
    refuses(lambda i: value(F.scatter_add(ones(4), ints([i]), ones(1), axis=0)), 3, 4217, naming=4217)


def test_out_of_range_subscript():
    refuses(lambda i: value(var(count(4, 2))[i]), -4, 4217, naming=4217)


# Leniency that range checks must not take away


def test_label_minus_one_is_ignored_by_softmax_cross_entropy():
    y, g = value_and_grad(lambda x: F.softmax_cross_entropy(x, ints([[-1], [0]])), np.zeros((2, 4)))
    same(y, [[0], [np.log(4)]])
    same(g, [[0, 0, 0, 0], [-0.75, 0.25, 0.25, 0.25]])


def test_label_minus_one_is_tolerated_by_top_n_error():
    """Labels are shared with the loss. The value for the ignored row is left open."""
    y = value(F.top_n_error(var(count(3, 4)), ints([[3], [-1], [0]])))
    same(y[[0, 2]], [[0], [1]])


def test_one_hot_wraps_negatives_and_zeroes_the_rest():
    same(value(F.one_hot(ints([[-1], [3], [-4], [1]]), (3,))), [[0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 0]])


# Slices that reach past an end are clamped, as everywhere in Python


def test_slice_start_before_first_element():
    same(value(var(count(5))[-7:]), count(5))


def test_slice_start_on_inner_axis():
    same(value(var(count(2, 5))[:, -8:]), count(2, 5))


def test_slice_reversed_from_past_the_end():
    same(value(var(count(5))[9::-1]), count(5)[::-1])


def test_slice_gradient():
    same(value_and_grad(lambda x: x[-99:99], count(5))[1], np.ones(5))
