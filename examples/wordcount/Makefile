CFLAGS = -O2 -g -Wall -ffunction-sections -fdata-sections
CPPFLAGS = -MMD
LDFLAGS = -Wl,--gc-sections
OBJECTS = main.o table.o hash.o

wordcount: $(OBJECTS)
	$(CC) $(LDFLAGS) $(OBJECTS) $(LDLIBS) -o $@

clean:
	rm -f wordcount $(OBJECTS) $(OBJECTS:.o=.d)

.PHONY: clean
-include $(OBJECTS:.o=.d)
