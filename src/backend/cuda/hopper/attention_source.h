#pragma once

namespace keel::core::cuda::hopper {

// The body of the kernel for an Attention, with a running softmax. Each of kGroups warpgroups has
// 64 queries of one head. Slot j of the ring holds tile j of the keys and tile j - 1 of the values,
// so that one tile's softmax is computed while the last one's weights meet their values. Rows are
// cut into panels of 64 elements.
inline constexpr const char* kAttentionSource = R"cuda(
constexpr u32 kQueryPanel = kGroups * 64 * 128, kPanel = kKeys * 128;
constexpr int kKeyPanels = (kKeyWidth + 63) / 64, kValuePanels = (kValueWidth + 63) / 64;
const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
const int first_query = blockIdx.x % query_tiles * kGroups * 64;
const int head = blockIdx.x / query_tiles % heads, image = blockIdx.x / query_tiles / heads;
const int tiles = (keys + kKeys - 1) / kKeys;

const u32 query_memory = shared_memory();
Ring ring{0, query_memory + kKeyPanels * kQueryPanel, (kKeyPanels + kValuePanels) * kPanel, kSlots};
const u32 queries_arrived = ring.memory + kSlots * ring.slot_bytes;
ring.barriers = queries_arrived + 16;
ring.init(kGroups * 4);
if (threadIdx.x == 0) {
  barrier_init(queries_arrived, 1);
  prefetch(query_map), prefetch(key_map), prefetch(value_map);
}
publish_barriers();
await_earlier();

Ring filled = ring;
const auto fill = [&](int j) {
  if (threadIdx.x == 0 && j <= tiles) {
    filled.claim(((j < tiles) * kKeyPanels + (j > 0) * kValuePanels) * kPanel);
    for (int i = 0; j < tiles && i < kKeyPanels; ++i)
      copy_box(filled.data() + i * kPanel, key_map, filled.full(), i * 64, j * kKeys, head, image);
    for (int i = 0; j > 0 && i < kValuePanels; ++i)
      copy_box(filled.data() + (kKeyPanels + i) * kPanel, value_map, filled.full(), i * 64,
               (j - 1) * kKeys, head, image);
  }
  filled.advance();
  __syncwarp();
};
if (threadIdx.x == 0) {
  barrier_expect(queries_arrived, kKeyPanels * kQueryPanel);
  for (int i = 0; i < kKeyPanels; ++i)
    copy_box(query_memory + i * kQueryPanel, query_map, queries_arrived, i * 64, first_query, head, image);
}
for (int j = 0; j < kSlots; ++j) fill(j);

float scores[kKeys / 2], totals[kValuePanels][32] = {};
float largest[2] = {-kInfinity, -kInfinity}, weight[2] = {}, fading[2];
u32 weights[kKeys / 4];
const auto score = [&] {
  const u64 q = matrix_at(query_memory + warp / 4 * 64 * 128, 128, 1024);
  const u64 k = matrix_at(ring.data(), 128, 1024);
#pragma unroll
  for (int i = 0; i * 16 < kKeyWidth; ++i)
    multiply(scores, moved(q, i / 4 * kQueryPanel + i % 4 * 32), moved(k, i / 4 * kPanel + i % 4 * 32), i > 0);
  end_products();
};
const auto gather = [&] {
  const u64 v = matrix_at(ring.data() + kKeyPanels * kPanel, 128, 1024);
#pragma unroll
  for (int i = 0; i < kKeys / 16; ++i)
#pragma unroll
    for (int panel = 0; panel < kValuePanels; ++panel)
      multiply(totals[panel], weights + 4 * i, moved(v, panel * kPanel + i * 16 * 128));
  end_products();
};
const auto exponentiate = [&](int j) {
  pin(scores);
  if ((j + 1) * kKeys > keys) {
    const int left = keys - j * kKeys - lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i)
      if (i / 4 * 8 + i % 2 >= left) scores[i] = -kInfinity;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float most[2] = {largest[half], largest[half]};
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) most[i % 2] = fmaxf(most[i % 2], scores[i / 2 * 4 + half * 2 + i % 2]);
    float top = fmaxf(most[0], most[1]);
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
    const float shift = top == -kInfinity ? 0 : -top * scale;
    fading[half] = fast_exp2(fmaf(largest[half], scale, shift));
    largest[half] = top;
    float sum[2] = {weight[half] * fading[half], 0};
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      float& x = scores[i / 2 * 4 + half * 2 + i % 2];
      sum[i % 2] += x = fast_exp2(fmaf(x, scale, shift));
    }
    weight[half] = sum[0] + sum[1];
  }
};
const auto narrow = [&] {
#pragma unroll
  for (int i = 0; i < kKeys / 4; ++i) weights[i] = pair_of(scores[2 * i], scores[2 * i + 1]);
  pin(weights);
  pin(totals);
  barrier_arrive(ring.empty());
  ring.advance();
};

barrier_wait(queries_arrived, 0);
ring.await();
begin_products();
score();
await_products<0>();
exponentiate(0);
narrow();
#pragma unroll 1
for (int j = 1; j < tiles; ++j) {
  ring.await();
  begin_products();
  score();
  gather();
  fill(j - 1 + kSlots);
  await_products<1>();
  exponentiate(j);
  await_products<0>();
  pin(totals);
  pin(weights);
#pragma unroll
  for (int i = 0; i < kValuePanels * 32; ++i) totals[i / 32][i % 32] *= fading[i / 2 % 2];
  narrow();
}
ring.await();
begin_products();
gather();
await_products<0>();
pin(totals);

#pragma unroll
for (int half = 0; half < 2; ++half) {
  float sum = weight[half] + __shfl_xor_sync(~0u, weight[half], 1);
  sum += __shfl_xor_sync(~0u, sum, 2);
  const float share = __fdividef(1, sum);
  const int query = first_query + warp * 16 + half * 8 + lane / 4;
  u16* to = out + image * out_image + head * out_head + query * out_query + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < kValueWidth / 8; ++i) {
    const float* pair = totals[i / 8] + i % 8 * 4 + half * 2;
    put_if(query < queries, to + i * 8, pair_of(pair[0] * share, pair[1] * share));
  }
}
)cuda";

}  // namespace keel::core::cuda::hopper
