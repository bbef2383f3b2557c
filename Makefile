# Everything is installed into .venv. See docs/development.md.

ifeq ($(OS),Windows_NT)
PYTHON ?= python
RUN := .venv/Scripts/python -m
else
PYTHON ?= python3
RUN := .venv/bin/python -m
endif

.PHONY: test demo soak lint types format package mpy toolchain environment
.NOTPARALLEL:

test: lint types toolchain
	$(RUN) pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 240 -m "not slow"

.PHONY: test-slow
test-slow: toolchain
	$(RUN) pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 240 -m "slow and not soak"

demo: toolchain
	@$(RUN) dev.demo $(if $(SEED),--seed $(SEED))

.PHONY: demo-cluster
demo-cluster: toolchain
	@$(RUN) dev.demo_cluster

.PHONY: demo-fleet bench-fleet
demo-fleet: toolchain
	@$(RUN) dev.demo_fleet

bench-fleet: toolchain
	@$(RUN) dev.bench.fleet $(ARGS)

.PHONY: demo-update bench-update
demo-update: toolchain
	@$(RUN) dev.demo_update

bench-update: toolchain
	@$(RUN) dev.bench.update $(ARGS)

soak: export PERDURE_SOAK = 1
soak: export PERDURE_PACKED = 1
soak: toolchain
	$(RUN) pytest --numprocesses auto tests_host/soak tests_host/packed
	$(RUN) pytest --numprocesses auto -m soak tests_device

.PHONY: bench
bench: toolchain
	@$(RUN) dev.firmware --stock build/micropython-pico.uf2
	@$(RUN) dev.bench $(ARGS)

.PHONY: bench-member bench-idle-pico
bench-member: toolchain
	@$(RUN) dev.bench.member $(ARGS)

bench-idle-pico: environment
	@$(RUN) dev.bench.idle_pico

.PHONY: bench-flash
bench-flash: toolchain
	@$(RUN) dev.bench.flash

.PHONY: bench-cluster
bench-cluster: environment
	@$(RUN) dev.bench.cluster

.PHONY: bench-nats
bench-nats: toolchain
	@$(RUN) dev.servers
	@$(RUN) dev.bench.nats_journal

.PHONY: bench-remoting
bench-remoting: toolchain
	@$(RUN) dev.bench.remoting $(ARGS)

.PHONY: bench-persistence
bench-persistence: toolchain
	@$(RUN) dev.bench.persistence

# DIR and PORT reach the shell as variables, so names may have spaces. See docs/deploying.md.
.PHONY: new run deploy doctor test-device
ON_PORT = $(if $(value PORT),--port "$$PORT")

new: environment
	@$(RUN) perdure_tools new "$${DIR:?name a folder, as in make new DIR=my-app}"

run: toolchain
	@$(RUN) perdure_tools run "$${DIR:?name the folder of an app}" $(ARGS)

deploy: environment
	@$(RUN) perdure_tools deploy "$${DIR:?name the folder of an app}" $(ON_PORT) $(ARGS)

doctor: environment
	@$(RUN) perdure_tools doctor $(ON_PORT)

test-device: toolchain
	@$(RUN) dev.device_tests $(ON_PORT) $(ARGS)

.PHONY: bench-heap
bench-heap: toolchain
	@$(RUN) dev.bench.heap $(ARGS)

# See docs/deploying.md.
.PHONY: firmware image flash pico-builds test-pico
FROZEN_UF2 := build/perdure-pico.uf2

firmware: environment
	@$(RUN) dev.firmware $(FROZEN_UF2)

image: environment $(if $(value FIRMWARE),,firmware)
	@$(RUN) perdure_tools image "$${DIR:?name the folder of an app}" --firmware "$${FIRMWARE:-$(FROZEN_UF2)}" $(ARGS)

flash: environment
	@$(RUN) perdure_tools flash "$${IMAGE:?name a file that make image wrote}" $(ON_PORT) $(ARGS)

pico-builds: firmware
	@$(RUN) dev.firmware --stock build/micropython-pico.uf2
	@$(RUN) dev.member_firmware

test-pico: export PERDURE_PICO = 1
test-pico: pico-builds
	$(RUN) pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 1200 tests_host/pico $(ARGS)

# See "The Wi-Fi lab" in docs/development.md.
.PHONY: wifi-lab test-wifi soak-wifi bench-wifi
wifi-lab: environment
	@$(RUN) dev.firmware --wifi build/perdure-wifi.uf2
	@$(RUN) dev.firmware --wifi --stock build/micropython-wifi.uf2

# Each worker makes a network namespace, which without root needs a user namespace.
test-wifi: export PERDURE_WIFI = 1
test-wifi: wifi-lab
	@$(RUN) dev.wifi
	unshare --map-root-user $(RUN) pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 600 tests_host/wifi $(ARGS)

soak-wifi: wifi-lab
	@$(RUN) dev.bench.wifi_soak $(ARGS)

bench-wifi: wifi-lab
	@$(RUN) dev.bench.wifi $(ARGS)

# These tests mostly wait, so there are more workers than cores.
.PHONY: test-servers
test-servers: export PERDURE_SERVERS = 1
test-servers: toolchain
	@$(RUN) dev.servers
	$(RUN) pytest --quiet --numprocesses 6 --dist worksteal --timeout 600 tests_host/servers $(ARGS)

# Home Assistant must not reach the network, so it runs in a namespace with only loopback.
.PHONY: home-assistant test-home-assistant
home-assistant: environment
	@$(RUN) dev.home_assistant

test-home-assistant: export PERDURE_HOME_ASSISTANT = 1
test-home-assistant: toolchain home-assistant
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
	$(RUN) pytest --quiet --numprocesses 4 --dist worksteal --timeout 600 tests_host/home_assistant $(ARGS)

.PHONY: test-newest-nats test-windows
test-newest-nats: export PERDURE_NATS_SUITE = sid
test-newest-nats: test-servers

test-windows: toolchain
	$(RUN) dev.windows --quiet --timeout 600 tests_host/windows $(ARGS)

.PHONY: test-packed
test-packed: export PERDURE_PACKED = 1
test-packed: toolchain
	$(RUN) pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 600 tests_host/packed $(ARGS)

# What later targets would first fetch, build or pack. They do whatever is left of it.
.PHONY: ahead
ahead: home-assistant pico-builds wifi-lab
	@$(RUN) dev.wifi
	@PYTHONPATH=tests_host:tests_host/packed $(RUN) pack_ahead

lint: environment
	$(RUN) black --check --diff --quiet .
	$(RUN) ruff check .

types: environment
	$(RUN) dev.typecheck $(TARGETS)

format: environment
	$(RUN) ruff check --fix-only .
	$(RUN) black --quiet .

package: environment
	$(RUN) dev.mip_package

mpy: toolchain
	$(RUN) dev.mip_package --compile build/mpy

toolchain: environment
	@$(RUN) perdure_tools setup

environment:
	@"$(PYTHON)" tools/dev/environment.py
