/* The elementwise kernels that are not formulas: select, convert and generate. */
#include "kernels/cuda/walk.cuh"
#include "kernels/random.h"

namespace tess {
namespace {

struct Selection {
  void *result;
  const void *condition, *if_true, *if_false;
  Walk<4> walk;
};

template <tess_dtype D>
KERNEL select_kernel(PARAMETER(Selection) call) {
  struct Choices {
    Pack<TESS_BOOL, PACK<D>> condition;
    Pack<D> if_true, if_false;
  };
  const auto fetch = [&](const Place<4> &place) {
    Choices inputs = {load<TESS_BOOL, PACK<D>>(call.condition, place.of[1])};
    if (call.if_true) inputs.if_true = load<D>(call.if_true, place.of[2]);
    if (call.if_false) inputs.if_false = load<D>(call.if_false, place.of[3]);
    return inputs;
  };
  each_pack<PACK<D>>(call.walk, fetch, [&](Slice target, const Choices &in) {
    store(call.result, target,
          pack_of<D>([&](int i) { return in.condition[i] ? in.if_true[i] : in.if_false[i]; }));
  });
}

struct Conversion {
  tess_dtype from, to;
  void *result;
  const void *source;
  Walk<2> walk;
};

template <tess_dtype From, tess_dtype To>
constexpr int CONVERTED_PACK = PACK<From> < PACK<To> ? PACK<From> : PACK<To>;

template <tess_dtype From, tess_dtype To>
KERNEL convert_floats(PARAMETER(Conversion) call) {
  constexpr int N = CONVERTED_PACK<From, To>;
  const auto fetch = [&](const Place<2> &place) { return load<From, N>(call.source, place.of[1]); };
  each_pack<N>(call.walk, fetch, [&](Slice target, const Pack<From, N> &source) {
    Pack<To, N> result = {};
    UNROLLED for (int i = 0; i < N; i++) {
      const Stored<From> before = source.element(i);
      Stored<To> after;
      tess_store_value(To, &after, 0, tess_load_value(From, &before, 0));
      result.put_element(i, after);
    }
    store(call.result, target, result);
  });
}

/* Pairs with an integer or a bool in them are too many, and too seldom large, for a kernel each. */
KERNEL convert_any(PARAMETER(Conversion) call) {
  const auto fetch = [&](const Place<2> &place) {
    return tess_load_value(call.from, call.source, place.of[1].first);
  };
  each_pack<1>(call.walk, fetch, [&](Slice target, tess_value value) {
    tess_store_value(call.to, call.result, target.first, value);
  });
}

struct Filling {
  void *result;
  int64_t count;
  uint64_t bits;
};

template <tess_dtype D>
KERNEL fill_kernel(PARAMETER(Filling) call) {
  const int64_t first = thread_in_grid() * PACK<D>;
  if (first >= call.count) return;
  store(call.result, {first, 1, count_within<PACK<D>>(call.count - first)},
        pack_of<D>([&](int) { return static_cast<Stored<D>>(call.bits); }));
}

struct Generation {
  tess_sequence sequence;
  tess_dtype dtype;
  void *result;
  int64_t first;
  uint64_t seed;
  Walk<2> walk;
};

KERNEL generate_kernel(PARAMETER(Generation) call) {
  const auto fetch = [&](const Place<2> &place) { return call.first + place.of[1].first; };
  each_pack<1>(call.walk, fetch, [&](Slice target, int64_t index) {
    tess_value value = tess_value_of_i64(index);
    if (call.sequence == TESS_SEQUENCE_UNIFORM) {
      value = tess_random_uniform(call.dtype, call.seed, index);
    } else if (call.sequence == TESS_SEQUENCE_NORMAL) {
      value = tess_random_normal(call.seed, index);
    }
    tess_store_value(call.dtype, call.result, target.first, value);
  });
}

}  // namespace

void select(tess_queue *queue, const tess_select *call) {
  if (tess_shape_count(call->shape) == 0) return;
  Layouts<4> layouts(call->shape);
  layouts.set(1, call->condition.strides);
  if (call->if_true.data) layouts.set(2, call->if_true.strides);
  if (call->if_false.data) layouts.set(3, call->if_false.strides);
  with_size(call->element_size, [&](auto dtype) {
    const Selection selection = {call->result, call->condition.data, call->if_true.data,
                                 call->if_false.data, layouts.coalesce().walk(PACK<dtype>)};
    launch(queue, "select", select_kernel<dtype>, grid_of(selection.walk), selection);
  });
}

void convert(tess_queue *queue, const tess_convert *call) {
  if (tess_shape_count(call->shape) == 0) return;
  Layouts<2> layouts(call->shape);
  if (call->from == call->to) {
    tess_copy box = {call->shape, {call->result}, call->source};
    memcpy(box.target.strides, layouts.strides[0], sizeof box.target.strides);
    return copy(queue, tess_dtype_size(call->to), &box, 1);
  }
  layouts.set(1, call->source.strides);
  const auto run = [&](void (*kernel)(Conversion), int pack) {
    const Conversion conversion = {call->from, call->to, call->result, call->source.data,
                                   layouts.coalesce().walk(pack)};
    launch(queue, "convert", kernel, grid_of(conversion.walk), conversion);
  };
  if (!tess_dtype_is_float(call->from) || !tess_dtype_is_float(call->to)) {
    return run(convert_any, 1);
  }
  with_float(call->from, [&](auto from) {
    with_float(call->to, [&](auto to) {
      constexpr tess_dtype FROM = decltype(from)::value, TO = to;
      if constexpr (FROM != TO) run(convert_floats<FROM, TO>, CONVERTED_PACK<FROM, TO>);
    });
  });
}

void generate(tess_queue *queue, const tess_generate *call) {
  const int64_t count = tess_shape_count(call->shape);
  if (count == 0) return;
  if (call->sequence == TESS_SEQUENCE_CONSTANT) {
    return with_size(tess_dtype_size(call->dtype), [&](auto dtype) {
      launch(queue, "fill", fill_kernel<dtype>, grid_of_threads(tess_divide_up(count, PACK<dtype>)),
             Filling{call->result, count, bits_of(call->dtype, call->value)});
    });
  }
  Layouts<2> layouts(call->shape);
  layouts.set(1, call->index_strides);
  const Generation generation = {call->sequence, call->dtype, call->result,
                                 call->first,    call->seed,  layouts.coalesce().walk(1)};
  launch(queue, "generate", generate_kernel, grid_of(generation.walk), generation);
}

}  // namespace tess
