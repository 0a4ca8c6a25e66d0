yoke_library(yoke_server "server;server/dialects" yoke_engine yoke_grammar httplib OpenSSL::SSL OpenSSL::Crypto)
