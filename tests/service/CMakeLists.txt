opkiln_test(service_test
  SOURCES cache_test.cc call_test.cc connections_test.cc device_test.cc graph_table_test.cc
          host_test.cc listener_test.cc plugin_test.cc
  LIBRARIES opkiln_http)
