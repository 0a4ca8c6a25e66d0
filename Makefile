# Short names for the usual jobs. Each first installs what it needs under .deps/, without root.

TOOLS := $(CURDIR)/.deps/build
CMAKE := "$(TOOLS)/bin/cmake"
CTEST := "$(TOOLS)/bin/ctest" --output-on-failure --no-tests=error
CONFIGURE := $(CMAKE) --log-level=NOTICE -DCMAKE_PREFIX_PATH="$(TOOLS)" -DCMAKE_MAKE_PROGRAM="$(TOOLS)/bin/ninja" \
             -DCMAKE_CXX_COMPILER_LAUNCHER="$(TOOLS)/bin/ccache" -DMLX_ROOT="$(CURDIR)/.deps/mlx/mlx"
PYTHON := .deps/test/bin/python
PYTEST := $(PYTHON) -m pytest tests/e2e -rs
PREFIX := $(HOME)/.local
# The YOKE_ options of CMake, which remembers them in build/.
OPTIONS :=
TEST_FILTER := -m "not slow"
SETUPS := $(addprefix setup-,build mlx xgrammar test lint portable arm peer xgrammar-libcxx)

# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)
# Keeps packages in the user's home from replacing the pinned ones.
export PYTHONNOUSERSITE := 1

.NOTPARALLEL:
.PHONY: build install package demo test test-sanitize test-threads test-portable test-arm test-full fuzz soak lint format bench \
        bench-gpu bench-memory bench-planner bench-faults accuracy clean configure $(SETUPS)

build: configure
	$(CMAKE) --build build --target yoke

install: configure
	$(CMAKE) --build build --target yoke_to_install yoke_library
	$(CMAKE) --install build --strip --prefix "$(PREFIX)"

package: configure
	$(CMAKE) --build build --target yoke_to_install yoke_library
	"$(TOOLS)/bin/cpack" --config build/CPackConfig.cmake

demo: build
	build/yoke generate --nodes 2 --max-tokens 200 --prompt "Explain in a few sentences why the sky is blue."

test: configure setup-test
	$(CMAKE) --build build
	@rm -rf build/results && mkdir build/results
	GTEST_OUTPUT=xml:"$(CURDIR)/build/results/" $(CTEST) --test-dir build --output-junit results/ctest.xml \
	  || touch build/results/ctest.failed
	$(PYTHON) -m pytest tests/e2e $(TEST_FILTER) --junit-xml build/results/pytest.xml || touch build/results/pytest.failed
	@$(PYTHON) scripts/count_tests.py build/results

test-sanitize: setup-build setup-mlx setup-xgrammar setup-test
	@$(CONFIGURE) --preset sanitize
	$(CMAKE) --build build-sanitize
	$(CTEST) --test-dir build-sanitize
	YOKE_BUILD_DIR="$(CURDIR)/build-sanitize" $(PYTEST) -m "not slow and not full_speed"

test-threads: setup-build setup-mlx setup-xgrammar
	@$(CONFIGURE) --preset threads
	$(CMAKE) --build build-threads --target yoke test_engine test_cluster test_server
	TSAN_OPTIONS='suppressions="$(CURDIR)/tests/thread_sanitizer.supp"' \
	  $(CTEST) --test-dir build-threads --tests-regex '^(engine|cluster|server)$$'

test-portable: setup-xgrammar setup-xgrammar-libcxx setup-test
	$(PYTHON) scripts/portability.py
	@$(CONFIGURE) -Wno-unused-cli --preset portable
	$(CMAKE) --build build-portable
	$(CTEST) --test-dir build-portable
	YOKE_BUILD_DIR="$(CURDIR)/build-portable" $(PYTHON) -m pytest tests/e2e/test_portable.py -rs

test-arm: setup-build setup-xgrammar setup-portable setup-arm
	@$(CONFIGURE) -Wno-unused-cli --preset arm
	$(CMAKE) --build build-arm --target test_cpu
	$(CTEST) --test-dir build-arm --tests-regex '^arm_' --parallel 3

test-full: setup-build setup-xgrammar setup-test
	if [ "$$(id -u)" = 0 ]; then scripts/system_packages.sh --full; fi
	$(PYTHON) scripts/test_full.py

fuzz: setup-test
	$(PYTHON) scripts/fuzz.py

soak: build setup-test
	$(PYTHON) bench/soak.py

lint: configure setup-lint
	.deps/lint/bin/python scripts/lint.py

format: setup-lint
	.deps/lint/bin/python scripts/lint.py --fix

bench: configure setup-peer
	$(CMAKE) --build build --target yoke yoke_ceilings yoke_link_rank
	$(PYTHON) bench/run.py
	$(PYTHON) bench/loading.py
	$(PYTHON) bench/two_nodes.py
	$(PYTHON) bench/links.py
	$(PYTHON) bench/shipping.py
	$(PYTHON) bench/speculation.py
	$(PYTHON) bench/server.py

bench-gpu: configure setup-test
	$(CMAKE) --build build --target yoke yoke_gpu_ceilings yoke_guess_cost
	$(PYTHON) bench/gpu.py

bench-memory: build setup-test
	$(PYTHON) bench/memory.py

bench-planner: build setup-test
	$(PYTHON) bench/planner.py

bench-faults: configure setup-test
	$(CMAKE) --build build --target yoke server_driver
	$(PYTHON) bench/faults.py
	$(PYTHON) bench/scaling.py

accuracy: build setup-test
	$(PYTHON) bench/accuracy.py

# Leaves .deps/ and the downloaded models.
clean:
	rm -rf build build-*/ dist

configure: setup-build setup-mlx setup-xgrammar
	@$(CONFIGURE) --preset release $(OPTIONS)

setup-peer: setup-test
setup-xgrammar: setup-build
setup-xgrammar-libcxx: setup-build setup-portable

$(SETUPS): setup-%:
	@scripts/setup.sh $*
