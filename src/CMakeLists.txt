# In dependency order: a folder may use only those above it.
yoke_library(yoke_base base ${YOKE_FMT} nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(yoke_base PRIVATE YOKE_VERSION="${PROJECT_VERSION}")

yoke_library(yoke_hub checkpoint/hub yoke_base httplib OpenSSL::SSL OpenSSL::Crypto)
yoke_library(yoke_checkpoint "checkpoint;checkpoint/dialects;checkpoint/convert" yoke_hub pcre2)
# Generating and quantising weights are plain loops that should vectorise, and give the same bits on every machine.
target_compile_options(yoke_checkpoint PRIVATE "$<$<NOT:$<CONFIG:Debug>>:-O3;-fno-trapping-math>" -ffp-contract=off)

yoke_library(yoke_tokenizer text/tokenizer yoke_base pcre2 utf8proc)
yoke_library(yoke_jinja text/jinja yoke_base utf8proc)
if(YOKE_PORTABLE)
  yoke_always_optimise(yoke_jinja)  # Unoptimised, the deepest template needs more stack than macOS gives a thread.
endif()
yoke_library(yoke_chat text/chat yoke_jinja)
yoke_library(yoke_reply text/reply yoke_chat)
yoke_library(yoke_grammar text/grammar yoke_reply yoke_tokenizer xgrammar)

if(YOKE_UCX)
  yoke_library(yoke_comm "comm;comm/ucx" yoke_base ucx)
  target_link_options(yoke_comm INTERFACE LINKER:--export-dynamic-symbol=ucm_mmap_init)  # See ucx_library.cpp.
else()
  yoke_library(yoke_comm "comm;comm/sockets" yoke_base)
endif()
target_compile_options(yoke_comm PRIVATE $<$<CONFIG:Release>:-O3>)  # The sums rely on the vectoriser.

yoke_library(yoke_program program yoke_checkpoint yoke_comm)
yoke_library(yoke_models "models;models/blocks;models/families" yoke_program)
add_subdirectory(backends/cpu)
if(YOKE_CUDA AND CUDAToolkit_FOUND)
  add_subdirectory(backends/cuda)
endif()
if(MLX_FOUND)
  yoke_library(yoke_mlx backends/mlx yoke_program mlx)
endif()
yoke_library(yoke_plan plan yoke_models)
yoke_library(yoke_cluster "cluster;cluster/energy;cluster/launch;cluster/network;cluster/shipping" yoke_plan yoke_cpu
             $<TARGET_NAME_IF_EXISTS:yoke_cuda> $<TARGET_NAME_IF_EXISTS:yoke_mlx>)
target_compile_definitions(yoke_cluster PRIVATE YOKE_HAS_CUDA=$<TARGET_EXISTS:yoke_cuda>
                                                YOKE_HAS_MLX=$<TARGET_EXISTS:yoke_mlx>)
yoke_library(yoke_engine "engine;engine/cache;engine/speculation" yoke_cluster yoke_tokenizer yoke_chat)
yoke_library(yoke_server "server;server/dialects" yoke_engine yoke_grammar httplib OpenSSL::SSL OpenSSL::Crypto)
yoke_embed_page(yoke_server server/page)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp cli/benchmark/*.cpp)
add_library(yoke_cli OBJECT ${cli_sources})
target_link_libraries(yoke_cli PUBLIC yoke_server CLI11::CLI11 libedit)
yoke_configure_target(yoke_cli)
yoke_program(yoke)

# The shared library compiles it too, and must be able to take the engine's other objects without it.
set_source_files_properties(engine/language_model.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
