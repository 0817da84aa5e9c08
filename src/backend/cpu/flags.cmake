# Formulas round after each operation, as the reference does: a fused multiply-add can move a
# sampling position to the next pixel. Without traps, loops with conditions can be vectorised.
target_compile_options(keel_cpu PRIVATE ${keel_gnu}-ffp-contract=off ${keel_gnu}-fno-trapping-math)

# These checks of its unrolled loops would more than double the time to compile it. ASan still sees
# each access to a tensor.
if(KEEL_SANITIZERS MATCHES address)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/simd/map_kernels.cpp PROPERTIES COMPILE_OPTIONS
    "-fno-sanitize-address-use-after-scope;-fno-sanitize=null,pointer-overflow,alignment,object-size,bounds")
endif()
