/* A pack is the few elements that a thread loads, computes and stores together. It moves in one
 * access where it is whole, dense and aligned, and element by element elsewhere; the arithmetic on
 * it is the same code either way. */
#ifndef TESS_KERNELS_CUDA_PACK_CUH
#define TESS_KERNELS_CUDA_PACK_CUH

#include "kernels/cuda/dtypes.cuh"

namespace tess {

/* The elements in 16 bytes. */
template <tess_dtype D>
constexpr int PACK = 16 / sizeof(Stored<D>);

/* It holds whole registers, and not elements: taking a load apart waits for it, and that must not
 * happen until the thread's other loads are under way. */
template <tess_dtype D, int N = PACK<D>>
struct alignas(N * sizeof(Stored<D>)) Pack {
  static constexpr size_t SIZE = sizeof(Stored<D>);
  using Bits = Stored<BITS<SIZE>>;
  using Word = std::conditional_t < SIZE == 8, Bits, Stored<BITS<N * SIZE<4 ? N * SIZE : 4>>>;
  static constexpr int PER_WORD = sizeof(Word) / SIZE;

  Word words[N / PER_WORD];

  DEVICE Stored<D> element(int i) const {
    const Bits bits = static_cast<Bits>(words[i / PER_WORD] >> (i % PER_WORD * SIZE * 8));
    Stored<D> result;
    memcpy(&result, &bits, SIZE);
    return result;
  }

  /* Into a place that is still zero. */
  DEVICE void put_element(int i, Stored<D> value) {
    Bits bits;
    memcpy(&bits, &value, SIZE);
    words[i / PER_WORD] |= static_cast<Word>(Word{bits} << (i % PER_WORD * SIZE * 8));
  }

  DEVICE Wide<D> operator[](int i) const { return widen<D>(element(i)); }
};

/* The pack whose element i is value(i), narrowed. */
template <tess_dtype D, int N = PACK<D>, typename Value>
DEVICE Pack<D, N> pack_of(Value value) {
  Pack<D, N> pack = {};
  UNROLLED for (int i = 0; i < N; i++) pack.put_element(i, narrow<D>(value(i)));
  return pack;
}

/* Where a pack lies: `count` elements, which may be none, `step` apart. */
struct Slice {
  int64_t first, step;
  int count;
};

/* How many of a pack's N elements are among the `left` that remain. */
template <int N>
DEVICE int count_within(int64_t left) {
  return left <= 0 ? 0 : static_cast<int>(least<int64_t>(left, N));
}

template <int N, typename T>
DEVICE bool moves_whole(const T *first, Slice slice) {
  return slice.count == N && slice.step == 1 &&
         reinterpret_cast<uintptr_t>(first) % (N * sizeof(T)) == 0;
}

/* Elements past the slice's count are zero. */
template <tess_dtype D, int N = PACK<D>>
DEVICE Pack<D, N> load(const void *data, Slice slice) {
  Pack<D, N> pack = {};
  if (slice.count == 0) return pack;
  const Stored<D> *first = at<D>(data, slice.first);
  if (moves_whole<N>(first, slice)) return *reinterpret_cast<const Pack<D, N> *>(first);
  UNROLLED for (int i = 0; i < N; i++) {
    if (i < slice.count) pack.put_element(i, first[i * slice.step]);
  }
  return pack;
}

template <tess_dtype D, int N>
DEVICE void store(void *data, Slice slice, Pack<D, N> pack) {
  Stored<D> *first = at<D>(data, slice.first);
  if (moves_whole<N>(first, slice)) {
    *reinterpret_cast<Pack<D, N> *>(first) = pack;
    asm volatile(""); /* or the compiler may split this store, to share a part with those below */
    return;
  }
  UNROLLED for (int i = 0; i < N; i++) {
    if (i < slice.count) first[i * slice.step] = pack.element(i);
  }
}

}  // namespace tess

#endif
