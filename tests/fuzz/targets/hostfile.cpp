// The bytes of a hostfile.
#include "cluster/launch/hostfile.h"

#include "base/file.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

void check_word(std::string_view word) {
  constexpr std::string_view kShellsOwn = " \t\r\n'\"`$\\;&|<>(){}*?!#~";
  check(!word.empty() && word.find_first_of(kShellsOwn) == std::string_view::npos &&
            word.find('\0') == std::string_view::npos,
        "a name means nothing to a shell");
}

std::string as_utf16(std::string_view ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

}  // namespace

void exercise(std::string_view input) {
  const std::string text = decode_text(std::string(input), "hosts.json");
  check(is_utf8(text), "decoded text is UTF-8");
  const Hostfile hostfile = parse_hostfile(text, "hosts.json");
  for (const Host& host : hostfile.hosts) {
    check_word(host.ssh);
    check(!host.ssh.starts_with('-'), "ssh cannot take a name for an option");
    for (const std::string& address : host.ips) check_word(address);
    check(host.rdma.empty() || host.rdma.size() == hostfile.hosts.size(), "there are devices for every rank or none");
    for (const auto& devices : host.rdma) {
      for (const std::string& device : devices) check_word(device);
    }
  }
  for (const std::string& assignment : hostfile.envs) check_word(assignment.substr(0, assignment.find('=')));
  Hostfile again;
  accepts([&] { again = parse_hostfile(format_hostfile(hostfile), "the output"); });
  check(again == hostfile, "reading undoes writing");
}

std::vector<std::string> seeds() {
  const std::string plain = R"([{"ssh": "a.local", "ips": ["192.0.2.1"]}, {"ssh": "me@b", "ips": ["fe80::1%en0"]}])";
  return {
      plain, "\xEF\xBB\xBF" + plain + "\r\n", as_utf16(plain),
      R"({"backend": "jaccl", "envs": ["A=b c", "B=é"], "hosts": [{"ssh": "a", "ips": [], "rdma": [null, "rdma_en2"]},
              {"ssh": "[::1]", "rdma": [["mlx5_0:1", "mlx5_1"], null]}]})"};
}

std::vector<std::string> dictionary() {
  std::vector<std::string> words =
      words_of(R"(ssh ips rdma hosts envs backend ring jaccl-ring mpi nccl null -o @- % :: = $
    ; \u0000 \ud83d ::ffff:192.0.2.1 NaN)");
  words.insert(words.end(), {"\xFE\xFF", "\x3D\xD8\x42\xDE", " ", "\n"});
  return words;
}

}  // namespace yoke::fuzz
