# In dependency order: a folder may use only those above it.
yoke_library(yoke_base base fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_compile_definitions(yoke_base PRIVATE YOKE_VERSION="${PROJECT_VERSION}")

yoke_library(yoke_hub checkpoint/hub yoke_base httplib OpenSSL::SSL OpenSSL::Crypto)
yoke_library(yoke_checkpoint checkpoint yoke_base)

yoke_library(yoke_tokenizer text/tokenizer yoke_base pcre2 utf8proc)
yoke_library(yoke_jinja text/jinja yoke_base utf8proc)
yoke_library(yoke_chat text/chat yoke_jinja)

yoke_library(yoke_comm comm yoke_base ucx)
