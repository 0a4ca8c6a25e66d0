yoke_unit_tests(server yoke_server)
yoke_driver(server_driver yoke_server)
