#pragma once

#include <string_view>

namespace yoke::cli::benchmark {

inline constexpr std::string_view kPageStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1a1d23; --soft: #5c6470; --line: #e2e5ea;
  --bar: #8fb2e8; --best: #2563c9; --computing: #2563c9; --exchanging: #e08a1e; --waiting: #ccd1d9; }
@media (prefers-color-scheme: dark) {
  :root { --page: #121418; --card: #1b1e24; --ink: #e7e9ed; --soft: #9aa3b0; --line: #2e333c;
    --bar: #3b5c92; --best: #6aa1f7; --computing: #5b93ec; --exchanging: #eda445; --waiting: #454b56; }
}
* { box-sizing: border-box; print-color-adjust: exact; }
body { margin: 0 auto; padding: 2rem 1rem; max-width: 70rem; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif;
  font-variant-numeric: tabular-nums; }
h1 { margin: 0; font-size: 1.7rem; overflow-wrap: anywhere; }
h2 { margin: 0; font-size: 1.1rem; }
h3 { margin: 1.1rem 0 .35rem; font-size: .9rem; }
p, li { color: var(--soft); overflow-wrap: anywhere; }
p { margin: .15rem 0 .6rem; }
ul { margin: .5rem 0 0; padding-left: 1.2rem; }
header { margin-bottom: 1.4rem; }
section { min-width: 0; margin-bottom: 1rem; padding: 1.1rem 1.25rem; background: var(--card);
  border: 1px solid var(--line); border-radius: 10px; break-inside: avoid; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); column-gap: 1rem; }
.scroll { overflow-x: auto; }
table { width: 100%; margin-top: .5rem; border-collapse: collapse; font-size: .9rem; }
th, td { padding: .35rem .6rem; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap; }
th { color: var(--soft); font-weight: 600; }
tr:last-child td { border: 0; }
.text { text-align: left; }
.remark { color: var(--soft); text-align: left; white-space: normal; }
.row { display: grid; grid-template-columns: 9.5rem 1fr 7rem; gap: .6rem; align-items: center; min-height: 1.55rem;
  font-size: .9rem; }
.row > :first-child { overflow-wrap: anywhere; }
.row > :last-child { text-align: right; white-space: nowrap; }
.row small, .absent { color: var(--soft); }
.track { position: relative; display: flex; height: .95rem; }
.bar { min-width: 2px; background: var(--bar); border-radius: 0 3px 3px 0; }
.best { background: var(--best); }
.range { position: absolute; top: 20%; height: 60%; border: solid var(--ink); border-width: 0 1px;
  background: linear-gradient(var(--ink), var(--ink)) center / 100% 1px no-repeat; }
.computing { background: var(--computing); }
.exchanging { background: var(--exchanging); }
.waiting { background: var(--waiting); }
.key { display: inline-block; width: .7rem; height: .7rem; margin: 0 .3rem 0 .9rem; border-radius: 2px; }
.key:first-child { margin-left: 0; }
@media (max-width: 30rem) { .row { grid-template-columns: 6.5rem 1fr 6rem; font-size: .8rem; } }
)css";

}  // namespace yoke::cli::benchmark
