# Formulas round after each operation, as the reference does: a fused multiply-add can move a
# sampling position to the next pixel. Without traps, loops with conditions can be vectorised.
target_compile_options(keel_cpu PRIVATE ${keel_gnu}-ffp-contract=off ${keel_gnu}-fno-trapping-math)
