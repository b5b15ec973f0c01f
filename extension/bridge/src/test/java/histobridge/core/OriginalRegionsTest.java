package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.HashMap;
import java.util.Set;
import org.junit.jupiter.api.Test;

class OriginalRegionsTest {
    @Test
    void keepsOnlyUsedTagsWithoutChangingStoredValue() {
        var originals = new OriginalRegions(null);
        originals.put("1:a", new byte[] {1, 2});
        originals.put("1:b", new byte[] {3});
        var stored = originals.retainTags(Set.of("1:a", "1:b"));

        var reopened = new OriginalRegions(new OriginalRegions(stored).retainTags(Set.of("1:a")));

        assertArrayEquals(new byte[] {1, 2}, reopened.get("1:a"));
        assertNull(reopened.get("1:b"));
        assertEquals(2, stored.size());
        assertEquals(HashMap.class, stored.getClass()); // A project must open without the extension.
    }
}
